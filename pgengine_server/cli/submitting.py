"""Submitting a job and following it to its end."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from pgengine_server.cli.results import print_analysis, print_estimate, summary
from pgengine_server.cli.terminal import connect, note, print_json

if TYPE_CHECKING:
    from pgengine_client import Client

# The progress bar shows the last of these that the job has. A continuing task has no returns, and imitation no rewards.
_HEADLINES = {
    "train/log_likelihood": "log-likelihood",
    "rollout/reward_per_step": "reward per step",
    "rollout/ep_rew_mean": "return",
}


def submit(file: Path | None, given: dict[str, Any], *, detach: bool, as_json: bool = False) -> None:
    """Submit the file's job, with the fields that are given in place of its own."""
    from pgengine_server.cli.documents import overridden, read_job

    with connect() as client:
        job_id = client.create(overridden(read_job(file), given))["id"]
        if detach:
            typer.echo(job_id)
        else:
            follow(client, job_id, as_json=as_json)


def follow(client: "Client", job_id: str, *, as_json: bool = False) -> None:
    from pgengine_client import JobFailed

    try:
        _show_progress(client, job_id)
    except KeyboardInterrupt:
        note(f"The job goes on. Follow it with 'pgengine watch {job_id}', or end it with 'pgengine cancel {job_id}'.")
        raise
    job = client.job(job_id)
    if job["status"] != "succeeded":
        raise JobFailed(job)
    if result := job.get("result"):
        (print_json if as_json else print_estimate if job["kind"] == "estimate" else print_analysis)(result)
    elif evaluation := job["evaluation"]:
        note(summary(evaluation))
        typer.echo(f"{client.url}/v1/policies/{job['policy_id']}")
    else:
        typer.echo(job["dataset_id"])


def _show_progress(client: "Client", job_id: str) -> None:
    from rich import progress
    from rich.console import Console

    job = client.job(job_id)
    note(f"Job {job_id}, seed {job['seed']}.")
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[headline]}", markup=False),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(job["status"], total=job["total_steps"], headline="")
        for event in client.events(job_id):
            if event.type == "status":
                bar.update(task, description=event.data["status"], total=event.data["total_steps"])
                if event.data["status"] == "paused" and event.data.get("status_reason"):
                    note(f"Paused: {event.data['status_reason']}")
            elif event.type == "metrics":
                bar.update(task, completed=event.data["steps"])
                latest = {point["name"]: point["value"] for point in event.data["points"]}
                for name, label in _HEADLINES.items():
                    if latest.get(name) is not None:
                        bar.update(task, headline=f"{label} {latest[name]:.5g}")
