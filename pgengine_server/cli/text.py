"""Using a trained language model."""

from pathlib import Path
from typing import Annotated

import typer

from pgengine_server.cli.options import Greedy, PolicyId
from pgengine_server.cli.terminal import connect, plain, print_json

commands = typer.Typer()


@commands.command()
def generate(
    policy: PolicyId,
    prompt: str,
    max_new_tokens: Annotated[
        int | None, typer.Option(help="By default as in training, as are the next three.")
    ] = None,
    min_new_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    deterministic: Greedy = None,
    seed: Annotated[int | None, typer.Option(help="Makes a sampled text repeatable.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the tokens and their log-probabilities too.")] = False,
) -> None:
    """Ask a language model for a text."""
    with connect() as client:
        answer = client.generate(
            policy,
            prompt,
            max_new_tokens=max_new_tokens,
            min_new_tokens=min_new_tokens,
            temperature=temperature,
            top_k=top_k,
            deterministic=deterministic,
            seed=seed,
        )
    if as_json:
        print_json(answer)
    else:
        typer.echo("\n".join(map(plain, answer["text"].split("\n"))))


@commands.command()
def download_model(
    policy: PolicyId,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default the checkpoint's id.")] = None,
) -> None:
    """Save a language model as a folder that from_pretrained opens."""
    with connect() as client:
        checkpoint_id = client.policy(policy)["id"]
        typer.echo(client.download_model(checkpoint_id, output or Path(checkpoint_id).name))
