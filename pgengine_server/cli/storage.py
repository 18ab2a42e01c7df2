"""Looking after the database. These commands open it themselves, and need no server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pgengine_server.cli.options import AsJson, DataDir
from pgengine_server.cli.processes import server_settings
from pgengine_server.cli.terminal import fail, headed, print_json, print_table

if TYPE_CHECKING:
    from pgengine_server.store import Database

commands = typer.Typer()


@contextmanager
def database(data_dir: Path | None) -> Iterator["Database"]:
    from pgengine.errors import InvalidInput
    from pgengine_server import store

    with server_settings(data_dir) as settings:
        if not (settings.database_url or settings.data_dir.exists()):
            fail(f"there is no {settings.data_dir}: give the server's --data-dir, or make one with `pgengine migrate`")
        try:
            with closing(store.connect(settings)) as db:
                yield db
        except (InvalidInput, store.NotFound, store.Unavailable) as error:
            fail(str(error))


@commands.command()
def migrate(data_dir: DataDir = None) -> None:
    """Make or upgrade the database's schema."""
    with server_settings(data_dir) as settings:
        from pgengine_server import store

        store.migrate(settings)


@commands.command()
def backup(file: Annotated[Path, typer.Argument(help="A new file.")], data_dir: DataDir = None) -> None:
    """Copy the SQLite database, even while the server runs."""
    with server_settings(data_dir) as settings:
        from pgengine_server.store import backups

        backups.back_up(settings, file)


@commands.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A backup, or a stopped server's pgengine.db.")], data_dir: DataDir = None
) -> None:
    """Fill an empty database, SQLite or PostgreSQL, from a SQLite file."""
    with server_settings(data_dir) as settings:
        from pgengine_server.store import backups

        backups.restore(settings, file)


@commands.command()
def storage(as_json: AsJson = False, data_dir: DataDir = None) -> None:
    """Show what takes the room in the database."""
    from pgengine_server.store import usage

    with database(data_dir) as db:
        sizes, jobs = usage.measure(db)
    if as_json:
        print_json({"bytes": sizes, "largest_jobs": [job._asdict() for job in jobs]})
        return
    from rich.filesize import decimal

    sizes["all"] = sum(sizes.values())
    print_table(sizes, {"WHAT": str, "SIZE": lambda what: decimal(sizes[what])})
    typer.echo()
    shown = (job._asdict() | {"state": decimal(job.state_bytes), "policies": decimal(job.policy_bytes)} for job in jobs)
    print_table(shown, {"LARGEST JOBS": "id", **headed("name", "status", "state", "policies")})
