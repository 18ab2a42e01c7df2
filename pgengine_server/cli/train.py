"""Submitting a job and following it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgengine_server.cli.terminal import JobId, connect, fail, note

if TYPE_CHECKING:
    from pgengine_client import Client

commands = typer.Typer()


def parse_steps(text: str) -> int:
    """Takes 1e5 and 100_000 too."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


@commands.command()
def train(
    environment: Annotated[str | None, typer.Argument(help="Such as CartPole-v1.")] = None,
    algorithm: Annotated[str | None, typer.Argument(help="Such as ppo.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="A job in YAML or JSON, which other arguments override.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(parser=parse_steps, metavar="N", help="Steps to train for; by default the preset's.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="By default drawn at random.")] = None,
    name: Annotated[str | None, typer.Option(help="A label for the job.")] = None,
    hyperparameters: Annotated[
        list[str] | None,
        typer.Option("--set", "-s", metavar="NAME=VALUE", help="A hyperparameter, such as learning_rate=1e-3."),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the job's id and do not wait.")] = False,
) -> None:
    """Train a policy and print its address."""
    from pgengine_server.cli.documents import parse, read_job

    if file is None and algorithm is None:
        fail("name an environment and an algorithm, as in 'pgengine train CartPole-v1 ppo', or give --file JOB.yaml")
    with connect() as client:
        request: dict[str, Any] = read_job(file) if file else {}
        given = {"environment": environment, "algorithm": algorithm, "total_steps": steps, "seed": seed, "name": name}
        request |= {field: value for field, value in given.items() if value is not None}
        for assignment in hyperparameters or ():
            key, equals, value = assignment.partition("=")
            if not equals:
                fail(f"--set {assignment}: expected NAME=VALUE")
            if isinstance(request.setdefault("hyperparameters", {}), dict):  # if not, the server says so
                request["hyperparameters"][key.strip()] = parse(value, f"--set {key}")
        job_id = client.create(request)["id"]
        if detach:
            typer.echo(job_id)
        else:
            _follow(client, job_id)


@commands.command()
def watch(job_id: JobId) -> None:
    """Follow a job to its end and print its policy's address."""
    with connect() as client:
        _follow(client, job_id)


def _follow(client: "Client", job_id: str) -> None:
    from pgengine_client import JobFailed

    try:
        _show_progress(client, job_id)
    except KeyboardInterrupt:
        note(f"The job goes on. Follow it with 'pgengine watch {job_id}', or end it with 'pgengine cancel {job_id}'.")
        raise
    job = client.job(job_id)
    if job["status"] != "succeeded":
        raise JobFailed(job)
    if result := job["evaluation"]:
        note(f"Return {result['mean_return']:.5g} ± {result['std_return']:.3g} on {result['episodes']} fresh episodes.")
    typer.echo(f"{client.url}/v1/policies/{job['policy_id']}")


def _show_progress(client: "Client", job_id: str) -> None:
    from rich import progress
    from rich.console import Console

    job = client.job(job_id)
    note(f"Job {job_id}, seed {job['seed']}.")
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("return {task.fields[mean_return]}", markup=False),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(job["status"], total=job["total_steps"], mean_return="-")
        for event in client.events(job_id):
            if event.type == "status":
                bar.update(task, description=event.data["status"], total=event.data["total_steps"])
            elif event.type == "metrics":
                bar.update(task, completed=event.data["steps"])
                for point in event.data["points"]:
                    if point["name"] == "rollout/ep_rew_mean" and point["value"] is not None:
                        bar.update(task, mean_return=f"{point['value']:.5g}")
