"""What the server can train."""

import json
from typing import Annotated

import typer

from pgengine_server.cli.options import AsJson
from pgengine_server.cli.terminal import Columns, connect, fail, print_json, print_table

commands = typer.Typer()


@commands.command()
def algorithms(
    algorithm: Annotated[str | None, typer.Argument(help="Show this algorithm's hyperparameters.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the algorithms, or the hyperparameters of one."""
    with connect() as client:
        entries = {entry["id"]: entry for entry in client.algorithms()}
    if algorithm is not None and algorithm not in entries:
        fail(f"unknown algorithm '{algorithm}'; there are {', '.join(entries)}")
    if algorithm is None:
        columns: Columns = {"ID": "id", "TITLE": "title", "NEEDS DATASET": "needs_dataset"}
        print_table(entries.values(), columns, as_json)
    elif as_json:
        print_json(entries[algorithm])
    else:
        fields = entries[algorithm]["hyperparameters"]["properties"]
        columns = {
            "NAME": str,
            "DEFAULT": lambda name: json.dumps(fields[name].get("default")),
            "MEANING": lambda name: " ".join(fields[name].get("description", "").split()),
        }
        print_table(fields, columns)


@commands.command()
def environments(as_json: AsJson = False) -> None:
    """List the environments and the algorithms that fit each."""
    columns: Columns = {
        "ID": "id",
        "FINITE": "finite",
        "ALGORITHMS": lambda entry: ", ".join(entry["algorithms"]) or entry["unavailable"],
    }
    with connect() as client:
        print_table(client.environments(), columns, as_json)
