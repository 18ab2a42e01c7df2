"""Simulators for remote jobs."""

from typing import Annotated

import typer

from pgengine_server.cli.options import AsJson, JobId
from pgengine_server.cli.terminal import connect, fail, headed, print_table

commands = typer.Typer()


@commands.command()
def simulate(
    job_id: JobId,
    environment: Annotated[str, typer.Argument(help="A Gymnasium id, or MODULE:ID to import your own first.")],
    copies: Annotated[int, typer.Option(min=1, help="Copies of the environment to step together.")] = 1,
) -> None:
    """Play an environment on this machine for a remote job, until the job has ended."""
    import gymnasium

    try:
        envs = gymnasium.make_vec(environment, copies)
    except (gymnasium.error.Error, ImportError) as error:
        fail(str(error))
    with connect() as client:
        job = client.simulate(envs, job_id=job_id)
    typer.echo(f"{job_id} {job['status']} at step {job['steps']:,}")


@commands.command()
def simulators(job_id: JobId, as_json: AsJson = False) -> None:
    """List the simulators that have connected to a job."""
    with connect() as client:
        print_table(client.simulators(job_id), headed("number", "copies", "steps") | {"LAST SEEN": "seen_at"}, as_json)
