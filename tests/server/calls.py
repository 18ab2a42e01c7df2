"""Requests and checks that the API's tests share."""

import json

import httpx

TINY = {
    "environment": "CartPole-v1",
    "algorithm": "ppo",
    "hyperparameters": {"n_envs": 1, "n_steps": 64, "batch_size": 64, "n_epochs": 1, "net_arch": [8]},
    "total_steps": 512,
    "eval_freq": 128,
    "n_eval_episodes": 2,
    "seed": 0,
}
ENDLESS = TINY | {"total_steps": 10**12, "eval_freq": 8192, "log_freq": 2048}
OBSERVATION = [0.0, 0.1, 0.0, -0.1]


def connect(process, **options):
    return httpx.Client(base_url=process.url, timeout=120, trust_env=False, **options)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def ok(response, status=200):
    assert response.status_code == status, response.text
    return strict_json(response.text)


def problem(response, status):
    body = ok(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert body["status"] == status
    assert body["title"]
    assert body["detail"]
    return body


def submit(http, request=TINY):
    return ok(http.post("/v1/jobs", json=request), 201)["id"]


def finish(http, job_id):
    return ok(http.get(f"/v1/jobs/{job_id}", params={"wait": 110}))


def train(http, request=TINY):
    job = finish(http, submit(http, request))
    assert job["status"] == "succeeded", job
    return job


def read_events(text):
    """(id, type, data) of each event in a stream."""
    blocks = [dict(line.split(": ", 1) for line in block.split("\n")) for block in text.split("\n\n") if block]
    return [(int(block["id"]), block["event"], strict_json(block["data"])) for block in blocks if "id" in block]
