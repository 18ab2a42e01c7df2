"""Moving policies out and in."""

from pathlib import Path
from typing import Annotated

import typer

from pgengine_server.cli.options import AsJson, Greedy, PolicyId, file_label
from pgengine_server.cli.terminal import connect, fail, headed, note, print_table

commands = typer.Typer()
group = typer.Typer(help="Upload, list and delete policies that no job made.", no_args_is_help=True)
commands.add_typer(group, name="policies")


@commands.command()
def export(
    policy: PolicyId,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default POLICY.onnx.")] = None,
    deterministic: Greedy = None,
    mask: Annotated[bool, typer.Option("--mask", help="Take an action mask, though trained with none.")] = False,
) -> None:
    """Save a policy as ONNX. Given a .safetensors file, it needs no server."""
    if not policy.lower().endswith(".safetensors"):
        with connect() as client:
            found = client.policy(policy)
            output = output or Path(Path(f"{found['id']}.onnx").name)
            client.export_onnx(found["id"], output, deterministic=deterministic, action_mask=mask)
        greedy = found["deterministic"]
    else:
        import pgengine
        from pgengine.errors import InvalidFile, InvalidInput

        output = output or Path(policy).with_suffix(".onnx")
        try:
            loaded = pgengine.load(policy)
            pgengine.export_onnx(loaded, output, deterministic=deterministic, action_mask=mask)
        except (InvalidFile, InvalidInput, OSError) as error:
            fail(str(error))
        greedy = loaded.info.deterministic
    if deterministic is None and not greedy:
        note("This policy scored better when it sampled, so the graph takes standard normal 'noise'; or use --greedy.")
    typer.echo(output)


@group.command("list")
def list_policies(as_json: AsJson = False) -> None:
    """List uploaded policies, newest first."""
    with connect() as client:
        print_table(client.policies(), headed("id", "environment", "algorithm", "step", "name"), as_json)


@group.command()
def upload(
    file: Annotated[Path, typer.Argument(help="As 'pgengine download' or Policy.save wrote it.")],
    name: Annotated[str | None, typer.Option(help="By default the file's.")] = None,
) -> None:
    """Upload a policy's file and print its id."""
    with connect() as client:
        typer.echo(client.upload_policy(file, name=name or file_label(file))["id"])


@group.command()
def delete(policy: PolicyId) -> None:
    """Delete an uploaded policy; jobs that started from it are not harmed."""
    with connect() as client:
        client.delete_policy(policy)
