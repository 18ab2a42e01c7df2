"""Schemathesis against a server with jobs, policies, datasets and deployments: no 5xx, and no answer undescribed."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import httpx

from tests.server.calls import OBSERVATION, TINY, connect, ok, submit, train
from tests.server.harness import deployment

KEY = "a-key-for-this-check"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# No call may stay open. The stream of all jobs never ends, so it is asked only for what it refuses.
CONFIGURATION = """
[parameters]
"query.wait" = 0

[[operations]]
include-path = "/v1/events"
headers = { Last-Event-ID = "none" }
"""
REMOTE = {
    "type": "remote",
    "observation_space": {"type": "box", "shape": [4]},
    "action_space": {"type": "discrete", "n": 2},
}


def fill(http: httpx.Client, receiver: str) -> dict[str, list[str]]:
    """For each path parameter, names that exist."""

    def make(path: str, **body: Any) -> Any:
        return ok(http.post(path, **body), 201)

    job = train(http)
    experiment = make("/v1/experiments", json={"job": TINY | {"seed": None}, "seeds": 2})["id"]
    ok(http.get(f"/v1/experiments/{experiment}", params={"wait": 110}))
    name = make("/v1/deployments", json={"name": f"shop-{job['id'][-6:]}", "policy": job["id"], "logging": {}})["name"]
    decision = ok(http.post(f"/v1/policies/{name}/act", json={"observation": OBSERVATION}))["decision_id"]
    files = ["obs,action\n0.5,1\n0.25,0\n", "prompt,reference\na,b\nc,d\n"]
    return {
        "job_id": [job["id"]],
        "policy": [job["id"], job["policy_id"], name],
        "name": [name],
        "decision_id": [decision],
        "experiment_id": [experiment],
        "dataset_id": [make("/v1/datasets", content=file)["id"] for file in files],
        "webhook_id": [make("/v1/webhooks", json={"url": f"http://{receiver}/", "events": ["job.failed"]})["id"]],
    }


def aim(description: dict[str, Any], kept: dict[str, list[str]], spare: dict[str, list[str]], remote: str) -> str:
    """The description with those names in it. Calls that delete or resume get the spare ones."""
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            names = spare if method == "delete" or path.endswith("/resume") else kept
            # Schemathesis cannot write this type. The server tells a file's format from its bytes anyway.
            operation.get("requestBody", {}).get("content", {}).pop("application/jsonl", None)
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "path":
                    parameter["schema"]["enum"] = [remote] if path.endswith("/step") else names[parameter["name"]]
                elif path in ("/v1/comparison", "/v1/curves") and "items" in parameter["schema"]:
                    parameter["schema"]["examples"] = [kept["job_id"]]
    text = json.dumps(description, ensure_ascii=False)
    for placeholder, parameter in {"job_…": "job_id", "data_…": "dataset_id", "dec_…": "decision_id"}.items():
        text = text.replace(placeholder, kept[parameter][0])
    return text


def check(folder: Path, *options: object, setup: str = "embedded") -> int:
    """The exit status of Schemathesis, which prints its findings."""
    sink = socket.create_server(("127.0.0.1", 0))  # the one place that a generated URL could be let through to
    receiver = f"127.0.0.1:{sink.getsockname()[1]}"
    with sink, deployment(setup, folder, api_key=KEY, outgoing_hosts=receiver, log_level="warning") as site:
        api, trainer = site.api(), site.worker()
        site.worker("inference")
        with closing(connect(api, headers={"Authorization": f"Bearer {KEY}"})) as http:
            kept, spare = fill(http, receiver), fill(http, receiver)
            trainer.stop()  # or generated jobs would run for ever
            remote = submit(http, {"environment": REMOTE, "algorithm": "ppo"})
            ok(http.post(f"/v1/jobs/{remote}/cancel"))  # or each step would wait for a learner
            (folder / "openapi.json").write_text(aim(ok(http.get("/openapi.json")), kept, spare, remote))
        (folder / "schemathesis.toml").write_text(CONFIGURATION)
        command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", api.url, "--no-color"]
        command += ["--header", f"Authorization: Bearer {KEY}", "--checks", CHECKS, "--request-timeout", "120"]
        command += ["--suppress-health-check", "all", "--warnings", "off", "--generation-database", "none"]
        command += ["--max-redirects", "0", "--no-shrink", "--continue-on-failure", *map(str, options)]
        variables = os.environ | {"NO_PROXY": "127.0.0.1"}
        return subprocess.run(
            command,
            cwd=folder,
            env=variables,
        ).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `schemathesis run`.")
    parser.add_argument("--setup", default="embedded", help="or redis, with the tests' PGENGINE_TEST_*_URL variables")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        usual = ("--phases", "examples,coverage,fuzzing", "--max-examples", 50, "--seed", 1)
        sys.exit(check(Path(folder), *usual, *options, setup=arguments.setup))


if __name__ == "__main__":
    main()
