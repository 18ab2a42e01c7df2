"""Comparing estimators of the policy gradient."""

from typing import Annotated

import typer

from pgengine_server.cli.options import (
    AsJson,
    Detach,
    JobFile,
    Name,
    OtherEnvironment,
    Seed,
    parse_assignments,
    policy_id,
)
from pgengine_server.cli.submitting import submit

commands = typer.Typer()


@commands.command()
def analyze(
    policy: Annotated[str | None, typer.Argument(callback=policy_id, help="By default one with all weights 0.")] = None,
    environment: OtherEnvironment = None,
    file: JobFile = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", "-s", metavar="NAME=VALUE", help="A setting, such as estimates=1000.")
    ] = None,
    seed: Seed = None,
    name: Name = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Compare estimators of a policy's gradient by variance, bias and direction."""
    given = {"kind": "gradient_analysis", "policy": policy, "environment": environment, "seed": seed, "name": name}
    submit(file, given | parse_assignments(settings), detach=detach, as_json=as_json)
