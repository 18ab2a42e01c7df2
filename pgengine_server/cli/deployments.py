"""Deployments and their decisions."""

import typer

commands = typer.Typer()
