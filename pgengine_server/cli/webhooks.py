"""Webhooks."""

import typer

commands = typer.Typer()
