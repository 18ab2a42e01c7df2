"""Showing an estimate of a policy's value."""

from typing import Any

import typer

from pgengine_server.cli.terminal import print_table

_ROWS = ("logged", "ips", "self_normalised", "doubly_robust", "improvement")


def print_estimate(result: dict[str, Any]) -> None:
    used = f"{result['decisions']} decisions in {result['episodes']} episodes ({result['excluded_decisions']} left out)"
    typer.echo(f"{used}; effective sample size {result['effective_sample_size']:.0f}.")
    if not result["supported"]:
        typer.echo(f"The log cannot support an estimate: {result['reason']}.")
        return
    rows = ([name, *(result[name][part] for part in ("value", "low", "high"))] for name in _ROWS)
    print_table(("", "VALUE", "95% LOW", "95% HIGH"), rows)
