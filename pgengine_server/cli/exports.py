"""Moving policies out and in."""

from pathlib import Path
from typing import Annotated

import typer

from pgengine_server.cli.options import Greedy, PolicyId
from pgengine_server.cli.terminal import AsJson, connect, fail, note, print_json, print_table

commands = typer.Typer()
_group = typer.Typer()
commands.add_typer(_group, name="policies")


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


@_group.callback(invoke_without_command=True)
def policies(context: typer.Context, as_json: AsJson = False) -> None:
    """List uploaded policies, newest first; or upload or delete one."""
    if context.invoked_subcommand:
        return
    with connect() as client:
        found = list(client.policies())
    if as_json:
        print_json(found)
    else:
        rows = ((each["id"], each["environment"], each["algorithm"], each["step"], each["name"]) for each in found)
        print_table(("ID", "ENVIRONMENT", "ALGORITHM", "STEP", "NAME"), rows)


@_group.command()
def upload(
    file: Annotated[Path, typer.Argument(help="As 'pgengine download' or Policy.save wrote it.")],
    name: Annotated[str | None, typer.Option(help="By default the file's.")] = None,
) -> None:
    """Upload a policy's file and print its id."""
    with connect() as client:
        typer.echo(client.upload_policy(file, name=name or file.name.encode(errors="replace").decode()[:200])["id"])


@_group.command()
def delete(policy: PolicyId) -> None:
    """Delete an uploaded policy; jobs that started from it are not harmed."""
    with connect() as client:
        client.delete_policy(policy)
