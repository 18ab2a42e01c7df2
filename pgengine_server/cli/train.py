"""Training a policy, and following any job."""

from typing import Annotated

import typer

from pgengine_server.cli.options import Detach, JobFile, JobId, Name, Seed, parse_assignments, parse_steps, policy_id
from pgengine_server.cli.submitting import follow, submit
from pgengine_server.cli.terminal import connect, fail

commands = typer.Typer()


@commands.command()
def train(
    environment: Annotated[str | None, typer.Argument(help="Such as CartPole-v1; optional with --dataset.")] = None,
    algorithm: Annotated[str | None, typer.Argument(help="Such as ppo.")] = None,
    file: JobFile = None,
    steps: Annotated[
        int | None, typer.Option(parser=parse_steps, metavar="N", help="Steps to train for; by default the preset's.")
    ] = None,
    target: Annotated[float | None, typer.Option(help="Stop at the first checkpoint with this score.")] = None,
    dataset: Annotated[
        str | None, typer.Option(help="For mle and text: the id that 'datasets upload' printed.")
    ] = None,
    init_from: Annotated[
        str | None, typer.Option(metavar="POLICY", callback=policy_id, help="A policy to start from.")
    ] = None,
    seed: Seed = None,
    name: Name = None,
    hyperparameters: Annotated[
        list[str] | None,
        typer.Option("--set", "-s", metavar="NAME=VALUE", help="A hyperparameter, such as learning_rate=1e-3."),
    ] = None,
    detach: Detach = False,
) -> None:
    """Train a policy and print its address."""
    if dataset and file is None and algorithm is None:
        environment, algorithm = None, environment
    if file is None and algorithm is None:
        fail("name an environment and an algorithm, as in 'pgengine train CartPole-v1 ppo', or give --file JOB.yaml")
    given = {"environment": environment, "algorithm": algorithm, "total_steps": steps, "seed": seed, "name": name}
    sources = {"dataset": dataset, "init_from": init_from, "target_score": target}
    submit(file, {**given, **sources, "hyperparameters": parse_assignments(hyperparameters)}, detach=detach)


@commands.command()
def watch(job_id: JobId) -> None:
    """Follow a job to its end and print its policy's address, its dataset's id or its analysis."""
    with connect() as client:
        follow(client, job_id)
