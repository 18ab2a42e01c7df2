"""Webhooks."""

from typing import Annotated

import typer

from pgengine_server.cli.terminal import AsJson, connect, note, print_json, print_table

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
    with connect() as client:
        found = client.webhooks()
    if as_json:
        print_json(found)
    else:
        rows = ((each["id"], each["url"], ",".join(each["events"]), each["name"]) for each in found)
        print_table(("ID", "URL", "EVENTS", "NAME"), rows)


@group.command()
def ping(webhook_id: WebhookId) -> None:
    """Queue a message that tries the receiver out; 'deliveries' shows how it went."""
    with connect() as client:
        typer.echo(client.ping_webhook(webhook_id)["id"])


@group.command()
def deliveries(webhook_id: WebhookId, as_json: AsJson = False) -> None:
    """List a webhook's messages, newest first."""
    with connect() as client:
        found = list(client.deliveries(webhook_id))
    if as_json:
        print_json(found)
    else:
        rows = (
            (
                each["id"],
                each["payload"]["type"],
                each["payload"]["data"].get("id"),
                each["status"],
                each["attempts"],
                each["error"],
            )
            for each in found
        )
        print_table(("ID", "TYPE", "JOB", "STATUS", "ATTEMPTS", "ERROR"), rows)


@group.command()
def delete(webhook_id: WebhookId) -> None:
    """Delete a webhook with its messages."""
    with connect() as client:
        client.delete_webhook(webhook_id)
