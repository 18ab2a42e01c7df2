"""Every example in the README and docs/ runs, in its page's order. One that `Reader` cannot follow fails."""

import json
import re
from http.server import HTTPServer
from pathlib import Path

import pytest

import pgengine
from pgengine_server.cli.documents import parse
from tests.client.reader import Reader
from tests.server.calls import TINY
from tests.server.harness import free_port, wait_for
from tests.test_docs import PAGES

NEEDS_THE_HUB = {"text.md"}


def a_refusal(reader, text):
    refusal = reader.client._http.post("/v1/jobs", json=TINY | {"hyperparameters": {"gama": 1}})
    assert json.loads(text).items() <= refusal.json().items()


def a_delivery(reader, text):
    (webhook,) = (each for each in reader.client.webhooks() if each["url"].endswith(f":{reader.port}/hook"))
    shown, sent = json.loads(text), next(reader.client.deliveries(webhook["id"]))["payload"]
    assert (shown["type"], shown.keys(), shown["data"].keys()) == (sent["type"], sent.keys(), sent["data"].keys())


def a_line_of_the_log(reader, text):
    lines = [line for line in reader.site.processes[0].output.splitlines() if '"succeeded at step' in line]
    assert json.loads(text).keys() <= json.loads(lines[0]).keys()


# What is not a program or a request, by how it starts.
SHOWN = {
    '{"type": "about:blank"': a_refusal,
    '{"event": "succeeded': a_line_of_the_log,
    '{"type": "job.succeeded"': a_delivery,
    '{"observation": [0.1, -0.4]': Reader.csv,
    '{"prompts": ["…"]': lambda reader, text: [json.loads(part) for part in text.split("→")],
    "scrape_configs:": lambda reader, text: parse(text, "the example"),
}


def set_the_scene(page, reader, job, monkeypatch):
    """Gives the page's text, with what it takes for granted in place."""
    client, text = reader.client, page.read_text()
    if "expert.csv" in text:
        pgengine.write_dataset(pgengine.record(client.download(job["id"], "expert"), "CartPole-v1"), "expert.csv")
    if "prompts.csv" in text:
        Path("prompts.csv").touch()
    if "policy.safetensors" in text:
        client.download(job["id"], "policy.safetensors")
    if "# Each night" in text:

        def a_day_passes():
            made = client.act_batch("shop", [[age, 1, 250] for age in range(100)])["decision_ids"]
            wait_for(lambda: client.decision("shop", made[0])["settled"])

        reader.names["a_day_passes"] = a_day_passes
        text = re.sub("# (Each|The) night.*", "a_day_passes()", text).replace(
            'wait_seconds": 3600', 'wait_seconds": 0.2'
        )
    if "serve_forever" in text:

        def serve_once(server):
            monkeypatch.setenv("SECRET", reader.printed.strip())
            monkeypatch.setattr(server, "handle_error", lambda *_: pytest.fail("the receiver raised"))
            client.train(**TINY)
            with server:
                server.handle_request()

        monkeypatch.setattr(HTTPServer, "serve_forever", serve_once)
        reader.port = free_port()
        text = text.replace("9000", str(reader.port))
    return text


@pytest.fixture
def tidy_client(client):
    """Leaves the shared server without the page's webhooks, deployments, uploads and unfinished jobs."""

    def present():
        return [
            *((client.cancel, job["id"]) for job in client.jobs(status=["queued", "running"])),
            *((client.delete_policy, policy["id"]) for policy in client.policies()),
            *((client.delete_webhook, webhook["id"]) for webhook in client.webhooks()),
            *((delete_deployment, deployment["name"]) for deployment in client.deployments()),
        ]

    def delete_deployment(name):
        client.delete_deployment(name, discard_log=True)

    before = present()
    yield client
    for remove, name in reversed(present()):
        if (remove, name) not in before:
            remove(name)


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_the_examples_run(page, site, tidy_client, job, tmp_path):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path)
        reader = Reader(site, tidy_client, job, monkeypatch, dry=page.name in NEEDS_THE_HUB)
        text = set_the_scene(page, reader, job, monkeypatch)
        examples = re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
        assert 2 * len(examples) == text.count("```"), "each example names its language and starts its line"
        for language, example in examples:
            if check := next((check for start, check in SHOWN.items() if example.startswith(start)), None):
                check(reader, example)
            else:
                getattr(reader, language)(example)


def test_the_calls_in_the_prose_exist(client):
    def bare(path):
        return re.sub(r"{\w+}", "{}", path)

    paths = client._send("GET", "/openapi.json").json()["paths"]
    described = {(method.upper(), bare(path)) for path, methods in paths.items() for method in methods}
    for page in PAGES:
        named = re.findall(r"`(GET|POST|PUT|PATCH|DELETE) (/v[12][^`?]*)", page.read_text())
        assert {(method, bare(path)) for method, path in named} <= described, page.name
