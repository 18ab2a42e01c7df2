"""What the commands that submit a job share: their options, following the job, and showing how it ended."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgengine_server.cli.terminal import connect, fail, note, print_json, print_table

if TYPE_CHECKING:
    from pgengine_client import Client, Evaluation

JobFile = Annotated[
    Path | None, typer.Option("--file", "-f", help="A job in YAML or JSON, which other arguments override.")
]
Seed = Annotated[int | None, typer.Option(help="By default drawn at random.")]
Name = Annotated[str | None, typer.Option(help="A label for the job.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Print the job's id and do not wait.")]
OtherEnvironment = Annotated[
    str | None, typer.Option("--environment", "-e", help="By default the one that the policy was trained in.")
]
# The progress bar shows the last of these that the job has. A continuing task has no returns, and imitation no rewards.
_HEADLINES = {
    "train/log_likelihood": "log-likelihood",
    "rollout/reward_per_step": "reward per step",
    "rollout/ep_rew_mean": "return",
}


def parse_steps(text: str) -> int:
    """Takes 1e5 and 100_000 too."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    from pgengine_server.cli.documents import parse

    values = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not equals:
            fail(f"--set {assignment}: expected NAME=VALUE")
        values[key.strip()] = parse(value, f"--set {key}")
    return values


def submit(file: Path | None, given: dict[str, Any], *, detach: bool, as_json: bool = False) -> None:
    """Submit the file's job, with the fields that are given in place of its own."""
    from pgengine_server.cli.documents import read_job

    with connect() as client:
        request = read_job(file) if file else {}
        for field, value in given.items():
            if isinstance(value, dict) and field in request:
                if isinstance(request[field], dict):  # if not, the server says so
                    request[field] |= value
            elif value not in (None, {}):
                request[field] = value
        job_id = client.create(request)["id"]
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
        from pgengine_server.cli.estimates import print_estimate

        (print_json if as_json else print_estimate if job["kind"] == "estimate" else _print_analysis)(result)
    elif evaluation := job["evaluation"]:
        note(_summary(evaluation))
        typer.echo(f"{client.url}/v1/policies/{job['policy_id']}")
    else:
        typer.echo(job["dataset_id"])


def _summary(result: "Evaluation") -> str:
    score, episodes = f"{result['score']:.5g}", f"{result['episodes']} fresh episodes"
    if result["metric"] == "log_likelihood":
        return f"Log-likelihood {score} on held-out rows."
    if result["kl"] is not None:
        episodes += f", at a KL of {result['kl']:.3g} from the starting model"
    if result["cut_off"]:
        episodes += f", {result['cut_off']} of them cut off by eval_max_steps"
    if result["metric"] == "return":
        score += f" ± {result['std_return']:.3g}"
    return f"{result['metric'].replace('_', ' ').capitalize()} {score} on {episodes}."


def _print_analysis(result: dict[str, Any]) -> None:
    reference = result["reference"]
    sample = f"from {reference['episodes']} episodes, with a standard error of {reference['standard_error']:.3g}"
    source = "exact" if reference["exact"] else sample
    typer.echo(f"The gradient of {result['parameters']} parameters has norm {reference['norm']:.5g} ({source}).")
    print_table(
        ("ESTIMATOR", "VARIANCE", "BIAS", "LARGEST Z", "COSINE", "COSINE OF MEAN"),
        (
            [each[name] for name in ("name", "variance", "bias", "largest_z", "cosine", "cosine_of_mean")]
            for each in result["estimators"]
        ),
    )
    if best := result["optimum"]:
        values = f"The policy's value is {best['policy_value']:.5g} and the optimum's {best['value']:.5g}"
        typer.echo(f"{values}; their probabilities are {best['distance']:.3g} apart.")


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
