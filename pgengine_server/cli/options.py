"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pgengine_server.cli.terminal import fail


def policy_id(policy: str | None) -> str | None:
    """Takes the address that `train` printed too."""
    return policy and policy.rpartition("/v1/policies/")[2]


def parse_steps(text: str) -> int:
    """Takes 1e5 and 100_000 too."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    from pgengine_server.cli.documents import parse

    values = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not equals:
            fail(f"--set {assignment}: expected NAME=VALUE")
        values[key.strip()] = parse(value, f"--set {key}")
    return values


def file_label(file: Path) -> str:
    """The file's name, as one that the server takes."""
    return file.name.encode(errors="replace").decode()[:200]


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Limit = Annotated[int, typer.Option(min=1, max=10**9, help="The most to list.")]
DataDir = Annotated[Path | None, typer.Option(help="By default PGENGINE_DATA_DIR, else ./pgengine-data.")]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]
PolicyId = Annotated[
    str,
    typer.Argument(
        help="A checkpoint's id, a job's for its best, a deployment's name, or the address that 'train' printed.",
        callback=policy_id,
    ),
]
DatasetId = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's id.")]
JobFile = Annotated[
    Path | None, typer.Option("--file", "-f", help="A job in YAML or JSON, which other arguments override.")
]
Seed = Annotated[int | None, typer.Option(help="By default drawn at random.")]
Name = Annotated[str | None, typer.Option(help="A label for the job.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Print the job's id and do not wait.")]
OtherEnvironment = Annotated[
    str | None, typer.Option("--environment", "-e", help="By default the one that the policy was trained in.")
]
Greedy = Annotated[bool | None, typer.Option("--greedy/--sample", help="By default, the mode that scored better.")]
