"""Running the server, whole or in parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from pgengine_server.cli.options import DataDir
from pgengine_server.cli.terminal import fail

if TYPE_CHECKING:
    from pgengine_server.settings import Settings

commands = typer.Typer()
Host = Annotated[str, typer.Option(help="The address to listen on; any but loopback needs an API key.")]


@contextmanager
def server_settings(data_dir: Path | None) -> Iterator["Settings"]:
    """The settings; a refusal to start ends the command with one line."""
    from pydantic import ValidationError

    from pgengine_server.settings import Settings, StartupError

    overrides: dict[str, Any] = {"data_dir": data_dir} if data_dir else {}
    try:
        settings = Settings(**overrides)
    except ValidationError as error:
        fail("; ".join(f"PGENGINE_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors()))
    try:
        yield settings
    except StartupError as error:
        fail(str(error))


@commands.command()
def serve(
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 is any free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=1024, help="How many jobs train at once.")] = 1,
    data_dir: DataDir = None,
) -> None:
    """Run everything: the API and the workers."""
    with server_settings(data_dir) as settings:
        from pgengine_server.serve import run

        run(settings, host, port, workers)


@commands.command()
def api(
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    data_dir: DataDir = None,
) -> None:
    """Run the API alone."""
    with server_settings(data_dir) as settings:
        from pgengine_server.api import run

        run(settings, host, port)


@commands.command()
def worker(
    queue: Annotated[Literal["training", "inference"], typer.Option(help="The kind of work to take.")] = "training",
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="How many jobs or queries at once.")] = 1,
    data_dir: DataDir = None,
) -> None:
    """Run one worker alone."""
    with server_settings(data_dir) as settings:
        from pgengine_server.worker import run

        run(settings, queue, concurrency)
