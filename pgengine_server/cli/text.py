"""Generating text."""

import typer

commands = typer.Typer()
