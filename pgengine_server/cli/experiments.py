"""Experiments."""

import typer

commands = typer.Typer()
