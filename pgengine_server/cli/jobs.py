"""Looking at jobs and steering them."""

from itertools import islice
from typing import Annotated

import typer

from pgengine_server.cli.options import AsJson, JobId, Limit, parse_steps
from pgengine_server.cli.terminal import Columns, connect, print_json, print_table

commands = typer.Typer()
_COLUMNS: Columns = {
    "ID": "id",
    "STATUS": "status",
    "ENVIRONMENT": lambda job: job["environment"] and (job["environment"].get("id") or job["environment"]["type"]),
    "ALGORITHM": lambda job: job["algorithm"] or job["kind"],
    "STEPS": "{steps}/{total_steps}".format_map,
    "SCORE": lambda job: job["evaluation"] and job["evaluation"]["score"],
    "METRIC": lambda job: job["evaluation"] and job["evaluation"]["metric"],
    "NAME": "name",
}


@commands.command()
def jobs(
    status: Annotated[str | None, typer.Option(help="Only jobs in this state, such as running.")] = None,
    search: Annotated[str | None, typer.Option(help="Words in the name, environment or algorithm.")] = None,
    experiment: Annotated[str | None, typer.Option(help="Only the jobs of the experiment with this id.")] = None,
    sort: Annotated[str, typer.Option(help="Such as created, finished, name, score, status or progress.")] = "created",
    ascending: Annotated[bool, typer.Option("--ascending", help="Lowest first.")] = False,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    with connect() as client:
        order = "asc" if ascending else "desc"
        matches = client.jobs(status=status, q=search, experiment_id=experiment, sort=sort, order=order)
        print_table(islice(matches, limit), _COLUMNS, as_json)


@commands.command()
def job(job_id: JobId) -> None:
    """Show all about one job, as JSON."""
    with connect() as client:
        print_json(client.job(job_id))


@commands.command()
def cancel(job_id: JobId) -> None:
    """End a job; its checkpoints still serve."""
    with connect() as client:
        print_table([client.cancel(job_id)], _COLUMNS)


@commands.command()
def pause(job_id: JobId) -> None:
    """Stop a job so that it can go on later."""
    with connect() as client:
        print_table([client.pause(job_id)], _COLUMNS)


@commands.command()
def resume(
    job_id: JobId,
    steps: Annotated[int | None, typer.Option(parser=parse_steps, metavar="N", help="The new total.")] = None,
) -> None:
    """Go on with a paused job, or train a finished one longer."""
    with connect() as client:
        print_table([client.resume(job_id, total_steps=steps)], _COLUMNS)


@commands.command()
def delete(job_id: JobId) -> None:
    """Delete a job with its curves and checkpoints."""
    with connect() as client:
        client.delete(job_id)


@commands.command()
def checkpoints(job_id: JobId, as_json: AsJson = False) -> None:
    """List a job's checkpoints."""
    with connect() as client:
        print_table(client.checkpoints(job_id), {"ID": "id", "STEP": "step", "SCORE": _COLUMNS["SCORE"]}, as_json)
