"""Making datasets and managing them."""

from pathlib import Path
from typing import Annotated

import typer

from pgengine_server.cli.options import (
    AsJson,
    DatasetId,
    Detach,
    Greedy,
    JobFile,
    Name,
    OtherEnvironment,
    PolicyId,
    Seed,
    file_label,
    parse_steps,
)
from pgengine_server.cli.submitting import submit
from pgengine_server.cli.terminal import connect, note, print_json, print_table

commands = typer.Typer()
group = typer.Typer(help="Upload, list, download and delete datasets.", no_args_is_help=True)
commands.add_typer(group, name="datasets")
_Columns = Annotated[str | None, typer.Option(metavar="A,B,…", help="The columns that hold it, in order.")]
_Space = Annotated[str | None, typer.Option(help="discrete, continuous or a space as JSON; by default inferred.")]


@commands.command()
def record(
    policy: PolicyId,
    environment: OtherEnvironment = None,
    file: JobFile = None,
    steps: Annotated[
        int | None, typer.Option(parser=parse_steps, metavar="N", help="Rows to record; by default 10,000.")
    ] = None,
    deterministic: Greedy = None,
    seed: Seed = None,
    name: Name = None,
    detach: Detach = False,
) -> None:
    """Play a policy and print the id of the dataset that it makes."""
    given = {"kind": "record", "policy": policy, "environment": environment, "seed": seed, "name": name}
    submit(file, {**given, "total_steps": steps, "deterministic": deterministic}, detach=detach)


@group.command("list")
def list_datasets(as_json: AsJson = False) -> None:
    """List datasets, newest first."""
    with connect() as client:
        print_table(client.datasets(), {"ID": "id", "ROWS": "rows", "NAME": "name"}, as_json)


@group.command()
def upload(
    file: Annotated[Path, typer.Argument(help="CSV or JSON Lines.")],
    name: Annotated[str | None, typer.Option(help="By default the file's.")] = None,
    observation: _Columns = None,
    action: _Columns = None,
    prompt: Annotated[str | None, typer.Option(help="For text: the prompts' column, if not named so.")] = None,
    reference: Annotated[str | None, typer.Option(help="For text: the references' column, if not named so.")] = None,
    observation_space: _Space = None,
    action_space: _Space = None,
    decimal: Annotated[str | None, typer.Option(help="'.' or ',', where the numbers leave it open.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as cp1252; by default UTF-8, -16 or -32.")] = None,
) -> None:
    """Upload demonstrations or prompts, and print the dataset's id."""
    with connect() as client:
        made = client.upload_dataset(
            file,
            name=name or file_label(file),
            observation=observation,
            action=action,
            prompt=prompt,
            reference=reference,
            observation_space=observation_space,
            action_space=action_space,
            decimal=decimal,
            encoding=encoding,
        )
    note(f"{made['rows']} rows.")
    if made["type"] == "prompts":
        note(f"Prompt: {made['prompt_column']}")
        note(f"Reference: {made['reference_column'] or 'none'}")
    else:
        note(f"Observation ({made['observation_space']['type']}): {', '.join(made['observation_columns'])}")
        note(f"Action ({made['action_space']['type']}): {', '.join(made['action_columns'])}")
    if made["ignored_columns"]:
        note(f"Ignored: {', '.join(made['ignored_columns'])}")
    typer.echo(made["id"])


@group.command()
def show(dataset_id: DatasetId) -> None:
    """Show a dataset's spaces and columns, as JSON."""
    with connect() as client:
        print_json(client.dataset(dataset_id))


@group.command()
def download(
    dataset_id: DatasetId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default DATASET.csv; any other ending gives JSON Lines.")
    ] = None,
) -> None:
    """Save a dataset's rows."""
    with connect() as client:
        typer.echo(client.download_dataset(dataset_id, output or Path(f"{dataset_id}.csv").name))


@group.command()
def delete(dataset_id: DatasetId) -> None:
    """Delete a dataset; jobs that learn from it are not harmed."""
    with connect() as client:
        client.delete_dataset(dataset_id)
