"""API keys. These commands work on the database itself, so the first key needs no other."""

from typing import Annotated, Any

import typer

from pgengine_server.cli.options import AsJson, DataDir
from pgengine_server.cli.storage import database
from pgengine_server.cli.terminal import note, print_table

commands = typer.Typer()
group = typer.Typer(help="Make, list and revoke API keys. Run it where the server's database is.", no_args_is_help=True)
commands.add_typer(group, name="keys")


@group.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what the key is for.")],
    scope: Annotated[list[str], typer.Option(help="read, train, admin or query:DEPLOYMENT. May be repeated.")],
    rate: Annotated[
        float | None, typer.Option(help="Requests a second; by default PGENGINE_MAX_REQUESTS_PER_SECOND.")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Make a key and print it. It is not shown again, and from now on every call needs a key."""
    from pgengine_server.store import keys

    with database(data_dir) as db:
        key, token = keys.create(db, name, scope, rate)
    note(f"Made {key.id} with {', '.join(key.scopes)}. Keep the key:")
    typer.echo(token)


@group.command("list")
def list_keys(as_json: AsJson = False, data_dir: DataDir = None) -> None:
    """List keys, newest first."""
    from pgengine_server.store import keys

    with database(data_dir) as db:
        found: list[dict[str, Any]] = [
            {"id": key.id, "name": key.name, "scopes": key.scopes, "rate": key.rate}
            | {name: (time := getattr(key, name)) and f"{time:%FT%TZ}" for name in ("created_at", "revoked_at")}
            for key in keys.every(db)
        ]
    columns = {"RATE": "rate", "CREATED": "created_at", "REVOKED": "revoked_at"}
    print_table(found, {"ID": "id", "NAME": "name", "SCOPES": lambda key: ",".join(key["scopes"]), **columns}, as_json)


@group.command()
def revoke(
    key: Annotated[str, typer.Argument(help="The key's id, or the key itself.")], data_dir: DataDir = None
) -> None:
    """End a key, and within seconds its open streams."""
    from pgengine_server.store import keys

    with database(data_dir) as db:
        revoked = keys.revoke(db, key)
    note(f"Revoked {revoked.id} ({revoked.name}).")
