"""Webhooks."""

from typing import Annotated

import typer

from pgengine_server.cli.options import AsJson
from pgengine_server.cli.terminal import Columns, connect, headed, note, print_table

commands = typer.Typer()
group = typer.Typer(help="Have a URL told when a job ends.", no_args_is_help=True)
commands.add_typer(group, name="webhooks")
WebhookId = Annotated[str, typer.Argument(metavar="WEBHOOK", help="The webhook's id.")]


@group.command()
def add(
    url: Annotated[str, typer.Argument(help="On a host in the server's PGENGINE_OUTGOING_HOSTS.")],
    event: Annotated[
        list[str] | None, typer.Option(help="job.succeeded, job.failed or job.cancelled; by default all.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="A label for the webhook.")] = None,
) -> None:
    """Add a webhook and print its secret, which is not shown again."""
    with connect() as client:
        webhook = client.create_webhook(url, events=event or None, name=name)
    note(f"Webhook {webhook['id']}. Keep its secret:")
    typer.echo(webhook["secret"])


@group.command("list")
def list_webhooks(as_json: AsJson = False) -> None:
    """List webhooks, newest first."""
    columns: Columns = {"ID": "id", "URL": "url", "EVENTS": lambda each: ",".join(each["events"]), "NAME": "name"}
    with connect() as client:
        print_table(client.webhooks(), columns, as_json)


@group.command()
def ping(webhook_id: WebhookId) -> None:
    """Queue a message that tries the receiver out; 'deliveries' shows how it went."""
    with connect() as client:
        typer.echo(client.ping_webhook(webhook_id)["id"])


@group.command()
def deliveries(webhook_id: WebhookId, as_json: AsJson = False) -> None:
    """List a webhook's messages, newest first."""
    columns: Columns = {
        "ID": "id",
        "TYPE": lambda each: each["payload"]["type"],
        "JOB": lambda each: each["payload"]["data"].get("id"),
        **headed("status", "attempts", "error"),
    }
    with connect() as client:
        print_table(client.deliveries(webhook_id), columns, as_json)


@group.command()
def delete(webhook_id: WebhookId) -> None:
    """Delete a webhook with its messages."""
    with connect() as client:
        client.delete_webhook(webhook_id)
