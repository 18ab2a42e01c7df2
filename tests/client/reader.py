"""Follows a page of the manual against the test server. Only the amount of training and the placeholders differ."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import jsonschema
import typer
from typer.testing import CliRunner

from pgengine import jobs, library
from pgengine_client.connection import Connection
from pgengine_server.cli import app, processes, storage
from pgengine_server.cli.documents import parse
from pgengine_server.settings import Settings
from tests.server.harness import ROOT

STEPS = 256
OTHER_PROGRAMS = "make docker openssl python python3 .venv-peers/bin/pip tensorboard createdb pg_dump pg_restore"
_ENVIRONMENT = {"PATH": "/nowhere", "LC_ALL": "C.UTF-8"}
# Real bash, in which `pgengine` and `curl` hand their words to this process. Any program not named here fails.
_SHELL = """
set -aeuo pipefail
exec 3>&1 4<&0 </dev/null >&2
ask() {
    local words=() name status
    for name in $(compgen -e PGENGINE_); do words+=("$name=${!name}"); done
    words+=("$@")
    echo "${words[@]@Q}" >&3
    read -r status <&4
    echo "$(<.answer)"
    return "$status"
}
pgengine() { ask pgengine "$@"; }
curl() { ask curl "$@"; }
"""


def shortened(job):
    if job.get("kind") == "gradient_analysis":
        return job | {"estimates": 2, "critic_batches": 2}
    if job.get("kind", "train") in ("train", "record"):
        return job | {"total_steps": STEPS} | ({} if job.get("kind") == "record" else {"n_eval_episodes": 2})
    return job


class Reader:
    def __init__(self, site, client, job, monkeypatch, *, dry=False):
        """If `dry`, commands and requests are checked but not carried out."""
        self.site, self.client, self.dry, self.names, self.last = site, client, dry, {}, job
        self.placeholders = {
            r"\b(ANOTHER_)?JOB\b|job_…": lambda: self.names.get("candidate", job["id"]),  # a page may train its own
            r"\bEXPERIMENT\b": lambda: next(client.experiments())["id"],
            r"\bDATASET\b": lambda: next(client.datasets())["id"],
            r"(127\.0\.0\.1|localhost):8000": lambda: client.url.removeprefix("http://"),
        }
        send, prepare = Connection._send, library._prepare

        def send_less(connection, method, path, body=None, **options):
            assert connection.url == client.url
            if dry:
                self.check(method, path, body)
                raise typer.Exit
            if (method, path) == ("POST", "/v1/jobs"):
                body = shortened(body)
            elif (method, path) == ("POST", "/v1/experiments"):
                body = body | {"job": shortened(body["job"]), "seeds": 2}
                body |= {"search": body["search"] | {"trials": 2}} if body.get("search") else {}
            return send(connection, method, path, body, **options)

        def stop(*_):
            raise typer.Exit

        monkeypatch.setattr(Connection, "_send", send_less)
        monkeypatch.setattr(library, "_prepare", lambda fields: prepare(shortened(fields)))
        for module in (processes, storage):  # commands that start a server or open its database are only parsed
            monkeypatch.setattr(module, "server_settings", stop)
        self.api = send(client, "GET", "/openapi.json").json() if dry else None

    def fill(self, text):
        for pattern, value in self.placeholders.items():
            text = re.sub(pattern, lambda _, value=value: value(), text)
        return text

    def check(self, method, path, body):
        """That the API's description has this call, and takes this body."""
        (route,) = (each for each in self.api["paths"] if re.fullmatch(re.sub(r"{\w+}", "[^/]*", each), path))
        operation = self.api["paths"][route][method.lower()]
        if path == "/v1/jobs":
            jobs.parse(body)
        elif isinstance(body, dict):
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            jsonschema.validate(body, schema | {"components": self.api["components"]})

    def python(self, code):
        exec(self.fill(code), self.names)

    def sh(self, script):
        others = "".join(f"{name}() {{ :; }}\n" for name in OTHER_PROGRAMS.split())
        script = re.sub(r" &$", "", script, flags=re.MULTILINE)
        command = [shutil.which("bash"), "-c", f"{_SHELL}{others}{script}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=_ENVIRONMENT, text=True, bufsize=1, **pipes) as shell:
            for line in shell.stdout:
                words, variables = [self.fill(word) for word in shlex.split(line)], {}
                while words[0].startswith("PGENGINE_"):
                    name, _, value = words.pop(0).removeprefix("PGENGINE_").partition("=")
                    variables[name.lower()] = value
                variables.pop("url", None)  # the client's, which stays the test server's
                Settings(**variables)
                self.printed = getattr(self, f"_{words[0]}")(words[1:])
                Path(".answer").write_text(self.printed)
                shell.stdin.write("0\n")
        assert shell.returncode == 0, script

    def _pgengine(self, words):
        words = [str(ROOT / word) if word.startswith("examples/") else word for word in words]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, (words, result.output)
        return "an-id" if self.dry else result.stdout

    def _curl(self, words):
        address = self.client.url.removeprefix("http://")
        (url,) = (word for word in words if address in word)
        if self.dry:
            self.check("POST", url.partition(address)[2], json.loads(words[words.index("-d") + 1]))
            return ""
        key = f"Authorization: Bearer {os.environ['PGENGINE_API_KEY']}"
        words = [key if word.startswith("Authorization:") else word for word in words]
        options = ["--silent", "--fail-with-body", "--noproxy", "*", *([] if key in words else ["--header", key])]
        result = subprocess.run(["curl", *options, *words], capture_output=True, text=True)
        assert result.returncode == 0, (words, result.stdout)
        if url.endswith("/v1/jobs") and "-d" in words:  # accepted, but at its full length
            self.client.delete(json.loads(result.stdout)["id"])
        return result.stdout

    def json(self, text):
        """Or YAML: a job."""
        request = parse(text, "the example")
        if self.dry:
            jobs.parse({"dataset": "given on the command line"} | request)
            return
        self.last = self.client.create(request)
        if self.last["environment"].get("type") != "remote":
            assert self.client.wait(self.last["id"])["status"] == "succeeded", text

    yaml = json

    def csv(self, text):
        """Or JSON Lines: a dataset."""
        assert self.client._http.post("/v1/datasets", content=text).json()["rows"] == 1

    def jsonc(self, text):
        """Queries, or steps for the page's last job, each followed by a comment with its answer."""
        route = "jobs/{}/step" if self.last["environment"].get("type") == "remote" else "policies/{}/act"
        answer = {}
        for line in text.splitlines():
            if line.startswith("//"):
                assert set(re.findall(r'"(\w+)":', line)) <= set(answer), line
            elif line:
                body = json.loads(line.partition("//")[0])
                body |= {"state": answer["state"]} if "state" in body else {}
                answer = self.client._send("POST", f"/v1/{route.format(self.last['id'])}", body).json()
