"""Using a trained policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pgengine_server.cli.options import Greedy, PolicyId
from pgengine_server.cli.terminal import connect, print_json

if TYPE_CHECKING:
    from pgengine_client.resources import QueryOptions

commands = typer.Typer()


# So that an observation such as -1 is not taken for an option.
@commands.command(context_settings={"ignore_unknown_options": True})
def act(
    policy: PolicyId,
    observation: Annotated[str, typer.Argument(help="As JSON, such as '[0.0, 0.1, 0.0, -0.1]'.")],
    batch: Annotated[bool, typer.Option("--batch", help="The observation is a list of observations.")] = False,
    deterministic: Greedy = None,
    seed: Annotated[int | None, typer.Option(help="Makes a sampled action repeatable.")] = None,
    mask: Annotated[str | None, typer.Option(help="The allowed actions, as JSON, such as '[1, 0, 1]'.")] = None,
    state: Annotated[str | None, typer.Option(help="The last answer's state, for a policy with memory.")] = None,
    agent: Annotated[str | None, typer.Option(help="Whose observation it is, for a team's policy.")] = None,
    episode: Annotated[str | None, typer.Option(help="Chains a logging deployment's decisions.")] = None,
) -> None:
    """Ask a policy for an action."""
    from pgengine_server.cli.documents import parse

    value = parse(observation, "the observation")
    allowed = None if mask is None else parse(mask, "the mask")
    with connect() as client:
        ask = client.act_batch if batch else client.act
        options: QueryOptions = {"action_mask": allowed, "state": state, "agent": agent, "episode": episode}
        print_json(ask(policy, value, **options | {"deterministic": deterministic, "seed": seed}))


@commands.command()
def download(
    policy: PolicyId,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default CHECKPOINT.safetensors.")] = None,
) -> None:
    """Save a policy's file."""
    with connect() as client:
        checkpoint_id = client.policy(policy)["id"]
        typer.echo(client.download(checkpoint_id, output or Path(f"{checkpoint_id}.safetensors").name))
