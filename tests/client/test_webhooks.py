import json

import standardwebhooks

from tests.client.commands import refusal, run
from tests.server.calls import TINY
from tests.server.harness import wait_for


def test_a_worker_tells_of_a_jobs_end(client, receiver):
    secret = run("webhooks", "add", f"{receiver.url}/204", "--event", "job.succeeded", "--name", "mine").strip()
    webhook_id = client.webhooks()[0]["id"]
    try:
        job = client.train(**TINY)
        run("webhooks", "ping", webhook_id)
        wait_for(lambda: run("webhooks", "deliveries", webhook_id).count("delivered") == 2)
        ended, ping = (standardwebhooks.Webhook(secret).verify(body, headers) for _, headers, body in receiver.received)
        assert (ended["data"]["evaluation"], ended["timestamp"]) == (job["evaluation"], job["finished_at"])
        assert ping["type"] == "ping"
        assert json.loads(run("webhooks", "list", "--json"))[0] == client.webhook(webhook_id)
        assert "events.0" in refusal("webhooks", "add", receiver.url, "--event", "job.done")
    finally:
        run("webhooks", "delete", webhook_id)
