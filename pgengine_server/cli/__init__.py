"""The `pgengine` command. Commands import what they need as they run, so that `--help` is quick."""

import io
import sys

import typer

from pgengine_server.cli import (
    analyze,
    catalogue,
    datasets,
    deployments,
    experiments,
    exports,
    jobs,
    keys,
    policies,
    processes,
    simulators,
    storage,
    text,
    train,
    watching,
    webhooks,
)

app = typer.Typer(
    help="Train and serve policy-gradient agents. Client commands read PGENGINE_URL and PGENGINE_API_KEY.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (
    processes,
    storage,
    keys,
    train,
    jobs,
    watching,
    experiments,
    policies,
    text,
    exports,
    deployments,
    simulators,
    datasets,
    analyze,
    webhooks,
    catalogue,
):
    app.add_typer(module.commands)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal's encoding lacks
    app(prog_name="pgengine")
