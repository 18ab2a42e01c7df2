"""Moving policies out and in."""

import typer

commands = typer.Typer()
