"""Looking at jobs and steering them."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from pgengine_server.cli import watching
from pgengine_server.cli.options import JobId, parse_steps
from pgengine_server.cli.terminal import AsJson, connect, print_json, print_table

if TYPE_CHECKING:
    from pgengine_client import Job

commands = typer.Typer()
commands.add_typer(watching.commands)


def _print_jobs(*jobs: "Job") -> None:
    print_table(
        ("ID", "STATUS", "ENVIRONMENT", "ALGORITHM", "STEPS", "SCORE", "METRIC", "NAME"),
        (
            (
                job["id"],
                job["status"],
                job["environment"] and (job["environment"].get("id") or job["environment"]["type"]),
                job["algorithm"] or job["kind"],
                f"{job['steps']}/{job['total_steps']}",
                job["evaluation"] and job["evaluation"]["score"],
                job["evaluation"] and job["evaluation"]["metric"],
                job["name"],
            )
            for job in jobs
        ),
    )


@commands.command()
def jobs(
    status: Annotated[str | None, typer.Option(help="Only jobs in this state, such as running.")] = None,
    search: Annotated[str | None, typer.Option(help="Words in the name, environment or algorithm.")] = None,
    experiment: Annotated[str | None, typer.Option(help="Only the jobs of the experiment with this id.")] = None,
    sort: Annotated[str, typer.Option(help="Such as created, finished, name, score, status or progress.")] = "created",
    ascending: Annotated[bool, typer.Option("--ascending", help="Lowest first.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The most jobs to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    with connect() as client:
        order = "asc" if ascending else "desc"
        matches = client.jobs(status=status, q=search, experiment_id=experiment, sort=sort, order=order)
        found = list(islice(matches, limit))
    if as_json:
        print_json(found)
    else:
        _print_jobs(*found)


@commands.command()
def job(job_id: JobId) -> None:
    """Show all about one job, as JSON."""
    with connect() as client:
        print_json(client.job(job_id))


@commands.command()
def cancel(job_id: JobId) -> None:
    """End a job; its checkpoints still serve."""
    with connect() as client:
        _print_jobs(client.cancel(job_id))


@commands.command()
def pause(job_id: JobId) -> None:
    """Stop a job so that it can go on later."""
    with connect() as client:
        _print_jobs(client.pause(job_id))


@commands.command()
def resume(
    job_id: JobId,
    steps: Annotated[int | None, typer.Option(parser=parse_steps, metavar="N", help="The new total.")] = None,
) -> None:
    """Go on with a paused job, or train a finished one longer."""
    with connect() as client:
        _print_jobs(client.resume(job_id, total_steps=steps))


@commands.command()
def delete(job_id: JobId) -> None:
    """Delete a job with its curves and checkpoints."""
    with connect() as client:
        client.delete(job_id)


@commands.command()
def checkpoints(job_id: JobId, as_json: AsJson = False) -> None:
    """List a job's checkpoints."""
    with connect() as client:
        found = client.checkpoints(job_id)
    if as_json:
        print_json(found)
    else:
        print_table(
            ("ID", "STEP", "SCORE"),
            ((each["id"], each["step"], each["evaluation"] and each["evaluation"]["score"]) for each in found),
        )
