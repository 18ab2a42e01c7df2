"""Experiments and comparisons."""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgengine_server.cli.options import AsJson, Limit, parse_assignments, parse_steps
from pgengine_server.cli.terminal import Columns, connect, fail, headed, note, plain, print_json, print_table

if TYPE_CHECKING:
    from pgengine_client import Client, Experiment, Summary

commands = typer.Typer()
group = typer.Typer(help="Run several seeds, or search for hyperparameters.", no_args_is_help=True)
commands.add_typer(group, name="experiments")
ExperimentId = Annotated[str, typer.Argument(metavar="EXPERIMENT", help="The experiment's id.")]
_COLUMNS: Columns = {
    **headed("id", "status", "environment", "algorithm"),
    "TRIALS": lambda each: "{ended}/{planned}".format_map(each["progress"]),
    "IQM": lambda each: each["result"] and each["result"]["iqm"],
    "NAME": "name",
}


@group.command()
def run(
    environment: Annotated[str | None, typer.Argument(help="Such as CartPole-v1.")] = None,
    algorithm: Annotated[str | None, typer.Argument(help="Such as ppo.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="An experiment in YAML or JSON, which other arguments override.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="Runs of the job, or of a search's winner; by default 5.")] = None,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUES", help="Such as learning_rate=1e-5:1e-2:log, n_epochs=1:20 or 'n_envs=[4,8]'."
        ),
    ] = None,
    trials: Annotated[int | None, typer.Option(help="Trials in the search; by default 20.")] = None,
    steps: Annotated[int | None, typer.Option(parser=parse_steps, metavar="N", help="Steps of each run.")] = None,
    hyperparameters: Annotated[
        list[str] | None, typer.Option("--set", "-s", metavar="NAME=VALUE", help="A hyperparameter of all runs.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The first trial's; by default drawn at random.")] = None,
    name: Annotated[str | None, typer.Option(help="A label for the experiment.")] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the experiment's id and do not wait.")] = False,
) -> None:
    """Run an experiment and print its trials and result."""
    from pgengine_server.cli.documents import overridden, read_job

    if file is None and algorithm is None:
        fail("name an environment and an algorithm, as in 'pgengine experiments run CartPole-v1 ppo', or give --file")
    job = {"environment": environment, "algorithm": algorithm, "total_steps": steps}
    with connect() as client:
        request = read_job(file)
        parts: dict[str, dict[str, Any]] = {
            "job": job | {"hyperparameters": parse_assignments(hyperparameters)},
            "search": {"trials": trials, "space": dict(map(_dimension, search or ()))},
        }
        given = {part: overridden(request.get(part), options) for part, options in parts.items()}
        request = overridden(request, {"name": name, "seeds": seeds, "seed": seed, **given})
        experiment_id = client.create_experiment(request)["id"]
        if detach:
            typer.echo(experiment_id)
        else:
            _follow(client, experiment_id)


@group.command("list")
def list_experiments(limit: Limit = 50, as_json: AsJson = False) -> None:
    """List experiments, newest first."""
    with connect() as client:
        print_table(islice(client.experiments(), limit), _COLUMNS, as_json)


@group.command()
def show(experiment_id: ExperimentId, as_json: AsJson = False) -> None:
    """Print an experiment's trials and result so far."""
    with connect() as client:
        (print_json if as_json else _print_result)(client.experiment(experiment_id))


@group.command()
def watch(experiment_id: ExperimentId) -> None:
    """Follow an experiment to its end."""
    with connect() as client:
        _follow(client, experiment_id)


@group.command()
def cancel(experiment_id: ExperimentId) -> None:
    """End an experiment; its finished trials stay."""
    with connect() as client:
        print_table([client.cancel_experiment(experiment_id)], _COLUMNS)


@group.command()
def delete(experiment_id: ExperimentId) -> None:
    """Delete an experiment with its jobs."""
    with connect() as client:
        client.delete_experiment(experiment_id)


@commands.command()
def compare(
    a: Annotated[str, typer.Argument(help="Ids of experiments or jobs, separated by commas.")],
    b: Annotated[str, typer.Argument(help="The same for the other side.")],
    as_json: AsJson = False,
) -> None:
    """Say whether two experiments, or groups of jobs, differ by more than noise."""
    with connect() as client:
        found = client.compare(a.replace(",", " ").split(), b.replace(",", " ").split())
    if as_json:
        print_json(found)
    else:
        typer.echo(f"A: {_sentence(found['a'])}\nB: {_sentence(found['b'])}\n{found['message']}")


def _dimension(assignment: str) -> tuple[str, dict[str, Any]]:
    from pgengine_server.cli.documents import parse

    name, _, text = (part.strip() for part in assignment.partition("="))
    if text.startswith("["):
        return name, {"type": "choice", "values": parse(text, f"--search {name}")}
    ends = [parse(end, f"--search {name}") for end in text.removesuffix(":log").split(":")]
    if len(ends) != 2:
        fail(f"--search {assignment}: expected NAME=LOW:HIGH, NAME=LOW:HIGH:log or NAME=[VALUE, ...]")
    # No whole-numbered hyperparameter is worth a search from 0 to 1, but gamma and its like are.
    kind = "int" if all(isinstance(end, int) for end in ends) and ends != [0, 1] else "float"
    return name, {"type": kind, "low": ends[0], "high": ends[1], "log": text.endswith(":log")}


def _follow(client: "Client", experiment_id: str) -> None:
    from rich import progress
    from rich.console import Console

    from pgengine_client import ExperimentFailed

    experiment = client.experiment(experiment_id)
    note(f"Experiment {experiment_id}, seed {experiment['seed']}.")
    columns = "trials", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    try:
        with progress.Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task("", total=experiment["progress"]["planned"], completed=experiment["progress"]["ended"])
            while experiment["status"] == "running":
                experiment = client.experiment(experiment_id, wait=1)
                bar.update(task, completed=experiment["progress"]["ended"])
    except KeyboardInterrupt:
        note(f"The experiment goes on. End it with 'pgengine experiments cancel {experiment_id}'.")
        raise
    _print_result(experiment)
    if experiment["status"] != "succeeded":
        raise ExperimentFailed(experiment)


def _print_result(experiment: "Experiment") -> None:
    searched = list(experiment["search"]["space"]) if experiment["search"] else []
    columns = {"TRIAL": "number", **headed("phase", "status"), "JOB": "job_id", **headed("steps", "score")}
    trials = (trial["hyperparameters"] | trial for trial in experiment["trials"] or ())
    print_table(trials, columns | {name: name for name in searched} | {"REASON": "reason"})
    if winner := experiment["winner"]:
        typer.echo(plain(f"Trial {winner['trial']} won, with {json.dumps(winner['hyperparameters'])}. On fresh seeds:"))
    if experiment["result"]:
        typer.echo(_sentence(experiment["result"]))


def _sentence(result: "Summary") -> str:
    interval = " (95%: {:.5g} to {:.5g})".format(*result["interval"]) if result["interval"] else ""
    mean = f"Interquartile mean {result['metric'].replace('_', ' ')} {result['iqm']:.5g}{interval}"
    return f"{mean} over {result['runs']} run{'s' * (result['runs'] > 1)}. {result['note'] or ''}".strip()
