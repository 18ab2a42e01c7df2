"""Text jobs through a real server, client and command line."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

import pgengine
from pgengine.errors import Stalled
from pgengine.text.environment import Scorer
from pgengine_client import ApiError, Client
from pgengine_server.cli import app
from pgengine_server.worker import scoring
from tests.server.calls import ok
from tests.server.harness import deployment
from tests.text import tiny


def count_of_a(prompts, texts, references):
    return [text.count("a") for text in texts]


@pytest.fixture(scope="module")
def scorer():
    """Gives the (status, body) replies in `faults`, and then true scores."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            true = 200, json.dumps({"scores": count_of_a(**asked)})
            status, body = (server.faults.pop(0) if server.faults else None) or true
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.fixture(scope="module")
def client(tmp_path_factory, model, scorer):
    settings = {"text_models": model, "outgoing_hosts": scorer.host, "inference_timeout_seconds": "200"}
    with deployment("embedded", tmp_path_factory.mktemp("text"), **settings) as site, Client(site.serve().url) as made:
        yield made


@pytest.fixture(scope="module")
def dataset(client, tmp_path_factory):
    path = tmp_path_factory.mktemp("prompts") / "prompts.jsonl"
    path.write_bytes(tiny.as_file())
    return client.upload_dataset(path)["id"]


@pytest.fixture(scope="module")
def job(client, model, dataset):
    return client.train(**tiny.request(model, "mle", lora_rank=2), dataset=dataset)


def test_a_text_job_has_curves_samples_and_a_policy_that_writes(client, job, dataset, tmp_path):
    assert client.dataset(dataset)["reference_column"] == "reference"
    assert client.download_dataset(dataset, tmp_path / "back.jsonl").read_text().count("\n") == len(tiny.ROWS)
    assert {"train/log_likelihood", "eval/reward/chrf"} <= {point["name"] for point in client.curves(job["id"])}
    assert [each["step"] for each in client.checkpoints(job["id"])] == [0, job["steps"]]
    policy = client.policy(job["id"])
    sample = policy["samples"][0]
    assert client.generate(job["id"], sample["prompt"], deterministic=True)["text"] == sample["text"]

    ours = client.generate_batch(job["id"], ["a b", "c"], temperature=2, seed=1)
    assert ours["policy_id"] == policy["id"]
    opened = tiny.opened(client.download_model(job["id"], tmp_path / "model"))
    for prompt, each in zip([[2, 3], [4]], ours["generations"], strict=True):
        theirs = (tiny.logits_of(opened, prompt, each["token_ids"]) / 2).log_softmax(1).detach()
        np.testing.assert_allclose(each["log_probs"], theirs[range(len(theirs)), each["token_ids"]], atol=1e-5)

    run = CliRunner(env={"PGENGINE_URL": client.url}).invoke
    assert run(app, ["generate", job["id"], sample["prompt"], "--greedy"]).stdout == sample["text"] + "\n"
    assert "not empty" in run(app, ["download-model", job["id"], "-o", str(tmp_path / "model")]).stderr


def test_a_scorer_that_is_down_pauses_the_job_which_then_ends_as_if_undisturbed(client, job, dataset, scorer, tmp_path):
    reward = {"type": "scorer", "url": f"http://{scorer.host}/score", "retries": 1}
    fields = tiny.request(None, "rloo", {"rewards": [reward]})
    scorer.faults[:] = [None, None, None, (503, ""), None, (500, ""), (500, "")]
    job_id = client.submit(**fields, dataset=dataset, init_from=job["id"])["id"]
    while (paused := client.job(job_id))["status"] in ("queued", "running"):
        time.sleep(0.05)
    assert (paused["status"], paused["steps"] > 0) == ("paused", True)
    assert "status 500" in paused["status_reason"]
    client.resume(job_id)
    assert client.wait(job_id)["status"] == "succeeded"

    start = client.download(job["id"], tmp_path / "start")
    alone = pgengine.train(**fields, dataset=tiny.prompts(), init_from=start, scorer=count_of_a)
    assert client.download(job_id, tmp_path / "end").read_bytes() == alone.policy.to_bytes()
    served = [point["value"] for point in client.curves(job_id, "rollout/kl")]
    assert served == pytest.approx([point.value for point in alone.curves["rollout/kl"]])


@pytest.mark.parametrize(
    "reply",
    [(302, ""), (200, "<html>"), (200, " " * 2**21)]
    + [(200, f'{{"scores": {scores}}}') for scores in ("[]", "[null]", "[NaN]", '["1"]', "[1, 2]")],
    ids=lambda reply: str(reply)[:30],
)
def test_no_faulty_reply_counts_as_a_reward(scorer, reply):
    scorer.faults[:] = [reply]
    with pytest.raises(Stalled) as stall:
        scoring.score(
            (scorer.host,), Scorer(type="scorer", url=f"http://{scorer.host}/key", retries=0), [""], [""], [None]
        )
    assert "key" not in str(stall.value)


def test_what_is_not_allowed_or_does_not_fit_is_refused(client, job, model, dataset, scorer):
    def submit(name=model, **task):
        return lambda: client.submit(**tiny.request(name, "rloo", task), dataset=dataset)

    control = client.train("CartPole-v1", "a2c", total_steps=1, n_eval_episodes=1)["id"]
    unlisted = f"http://localhost:{scorer.server_port}"
    for call, message in [
        (submit(str(Path(model).parent)), "environment.model: .* PGENGINE_TEXT_MODELS"),
        (submit(rewards=[{"type": "classifier", "model": "other"}]), "rewards.0.model: .* PGENGINE_TEXT_MODELS"),
        (submit(rewards=[{"type": "scorer", "url": unlisted}]), "rewards.0.url: .* PGENGINE_OUTGOING_HOSTS"),
        (submit(rewards=[{"type": "scorer"}]), "rewards.0.url"),
        (lambda: client.act(job["id"], [0]), "language model"),
        (lambda: client.record(job["id"]), "language model"),
        (lambda: client.analyze(job["id"], "CartPole-v1"), "language model"),
        (lambda: client.create({"kind": "estimate", "policy": control, "dataset": dataset}), "holds prompts"),
        (lambda: client.generate(control, "a"), "not a language model"),
        (lambda: client.generate(job["id"], "a " * 30), "prompt: a prompt of 30 tokens"),
        (lambda: client.generate(job["id"], "a", temperature=0), "temperature"),
    ]:
        with pytest.raises(ApiError, match=message) as refusal:
            call()
        assert refusal.value.status == 422
    assert client.text_catalogue()["models"] == [model]


def test_no_other_call_fails_on_a_text_job_its_policy_or_its_prompts(client, job, dataset):
    http = httpx.Client(base_url=client.url, timeout=100)
    ok(http.post("/v1/deployments", json={"name": "writer", "policy": job["id"]}), 201)
    assert client.generate("writer", "a")["policy_id"] == job["policy_id"]
    names = {"job_id": job["id"], "policy": "writer", "dataset_id": dataset, "name": "writer"}
    called = 0
    for path, methods in ok(http.get("/openapi.json"))["paths"].items():
        if set(re.findall(r"{(\w+)}", path)) <= names.keys() and "events" not in path:
            for method in methods.keys() & ({"get", "post"} if "{policy}" in path else {"get"}):
                body = {"observation": [0]} if path.endswith("/act") else {}
                assert http.request(method, path.format(**names), json=body).status_code < 500, path
                called += 1
    assert called > 20
