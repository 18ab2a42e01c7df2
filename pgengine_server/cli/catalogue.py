"""What the server can train."""

import json
from typing import Annotated

import typer

from pgengine_server.cli.terminal import AsJson, connect, fail, print_json, print_table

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
    if as_json:
        print_json(entries[algorithm] if algorithm else list(entries.values()))
    elif algorithm:
        fields = entries[algorithm]["hyperparameters"]["properties"]
        print_table(
            ("NAME", "DEFAULT", "MEANING"),
            (
                (name, json.dumps(field.get("default")), " ".join(field.get("description", "").split()))
                for name, field in fields.items()
            ),
        )
    else:
        print_table(
            ("ID", "TITLE", "LEARNS FROM"),
            (
                (name, each["title"], "a dataset" if each["needs_dataset"] else "rewards")
                for name, each in entries.items()
            ),
        )


@commands.command()
def environments(as_json: AsJson = False) -> None:
    """List the environments and the algorithms that fit each."""
    with connect() as client:
        entries = client.environments()
    if as_json:
        print_json(entries)
    else:
        print_table(
            ("ID", "FINITE", "ALGORITHMS"),
            (
                (
                    entry["id"],
                    "yes" if entry["finite"] else "no",
                    ", ".join(entry["algorithms"]) or entry["unavailable"],
                )
                for entry in entries
            ),
        )
