"""Looking closer at jobs and their policies."""

import base64
import io
import tempfile
import zipfile
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer

from pgengine_server.cli.options import AsJson, Greedy, JobId, OtherEnvironment, PolicyId
from pgengine_server.cli.terminal import connect, fail, headed, note, plain, print_json, print_table

commands = typer.Typer()


@commands.command()
def curves(
    job_id: JobId,
    names: Annotated[list[str] | None, typer.Argument(help="Such as rollout/ep_rew_mean; by default all.")] = None,
    max_points: Annotated[int | None, typer.Option(help="Thin each curve to this many points.")] = None,
    min_step: Annotated[int | None, typer.Option(help="The first step to print.")] = None,
    max_step: Annotated[int | None, typer.Option(help="The last step to print.")] = None,
    listing: Annotated[bool, typer.Option("--list", help="List the curves instead.")] = False,
) -> None:
    """Print a job's curves as CSV."""
    with connect() as client:
        if listing:
            print_table(client.curve_names(job_id), headed("name", "points", "last_step", "last_value"))
        else:
            text = client.curves_csv(job_id, *names or (), max_points=max_points, min_step=min_step, max_step=max_step)
            typer.echo(text, nl=False)


@commands.command()
def tensorboard(
    job_ids: Annotated[list[str], typer.Argument(metavar="JOB...", help="Up to 100 jobs' ids.")],
    logdir: Annotated[Path, typer.Option(help="Gets a folder for each job.")] = Path("runs"),
) -> None:
    """Save jobs' curves as event files for TensorBoard."""
    with connect() as client, tempfile.TemporaryDirectory() as folder:
        with zipfile.ZipFile(client.save_curves(job_ids, Path(folder, "runs"), format="tensorboard")) as archive:
            archive.extractall(logdir)
        note(f"saved; open them with: tensorboard --logdir {logdir}")


@commands.command()
def findings(job_id: JobId, as_json: AsJson = False) -> None:
    """Say what went wrong in a job, and what to try."""
    with connect() as client:
        found = client.findings(job_id)
    if as_json:
        print_json(found)
    elif not found:
        note("nothing stands out")
    else:
        for each in found:
            typer.echo(f"{each['severity']}: {each['title']}\n  {plain(each['detail'])}\n  {each['advice']}")


@commands.command()
def play(
    policy: PolicyId,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .gif, .webp or .png to animate.")] = None,
    environment: OtherEnvironment = None,
    seed: Annotated[int | None, typer.Option(help="Makes the episode repeatable.")] = None,
    greedy: Greedy = None,
    max_steps: Annotated[int, typer.Option(help="At most 2,000.")] = 500,
) -> None:
    """Play an episode: print its steps, or save it as an animation."""
    if output and output.suffix.lower() not in (".gif", ".webp", ".png"):
        fail("--output must end in .gif, .webp or .png")
    with connect() as client:
        episode = client.play(
            policy,
            environment=environment,
            seed=seed,
            deterministic=greedy,
            max_steps=max_steps,
            render=output is not None,
        )
        steps = episode["steps"]
        if output:
            _animate(episode, output)
        else:
            rows = (step | {"step": number} for number, step in enumerate(steps))
            print_table(rows, headed("step", "action", "reward", "observation"))
    note(f"return {episode['total_reward']:g} in {len(steps)} steps ({episode['ended']}); seed {episode['seed']}")


def _animate(episode: dict[str, Any], path: Path) -> None:
    from PIL import Image

    if not (frames := episode["frames"]):
        fail(f"there are no pictures: {episode['no_frames_reason']}")
    first, *rest = (Image.open(io.BytesIO(base64.b64decode(frame["image"].partition(",")[2]))) for frame in frames)
    milliseconds = [round(1000 * (b["step"] - a["step"]) / episode["steps_per_second"]) for a, b in pairwise(frames)]
    first.save(path, save_all=True, append_images=rest, duration=[*milliseconds, 1000], loop=0)


@commands.command()
def table(policy: PolicyId, as_json: AsJson = False) -> None:
    """Show a policy for a finite problem beside the best one."""
    with connect() as client:
        found = client.policy_table(policy)
    if as_json:
        print_json(found)
    elif not found["rows"]:
        fail(found["no_rows_reason"])
    else:
        rows = (row | {name: _shares(row[name]) for name in ("probabilities", "optimal")} for row in found["rows"])
        print_table(rows, headed("observation", "visits", "probabilities", "optimal"))
        note(f"{found['metric']}: {found['value']:.5g}; at best {found['optimal_value']:.5g}")


def _shares(probabilities: list[float] | None) -> str | None:
    return " ".join(f"{each:.2f}" for each in probabilities) if probabilities else None
