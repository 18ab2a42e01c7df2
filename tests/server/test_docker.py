"""The Compose file, as Compose itself reads it, with its commands run as plain processes."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from pgengine_server.settings import Settings
from tests.server.harness import ROOT, deployment, free_port, wait_for


def compose_config(**variables):
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            options = ["--env-file", os.devnull, "--file", ROOT / "docker-compose.yml", "config", "--format", "json"]
            env = {name: os.environ[name] for name in ("PATH", "HOME")} | variables
            return subprocess.run([*command, *options], env=env, capture_output=True, text=True)
    pytest.skip("Docker Compose is not installed")


def test_compose_accepts_the_file():
    result = compose_config(PGENGINE_API_KEY="key", POSTGRES_PASSWORD="p@ss/word")
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"]
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"migrate", "kernels"}
    published = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])]
    assert published == [("api", "127.0.0.1")]


@pytest.mark.parametrize(
    ("given", "missing"), [("PGENGINE_API_KEY", "POSTGRES_PASSWORD"), ("POSTGRES_PASSWORD", "PGENGINE_API_KEY")]
)
def test_no_secret_has_a_default(given, missing):
    result = compose_config(**{given: "x"})
    assert result.returncode != 0
    assert missing in result.stderr


def test_every_setting_is_passed_on():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    fixed = ("data_dir", "database_url", "broker_", "api_key")
    names = [f"PGENGINE_{name.upper()}" for name in Settings.model_fields if not name.startswith(fixed)]
    for service in ("api", "training", "inference"):
        assert [name for name in names if services[service]["environment"].get(name) != f"${{{name}:-}}"] == []


def test_its_commands_run_the_main_job(tmp_path):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    port, key = free_port(), secrets.token_hex()
    chosen = {"PGENGINE_PORT": str(port), "PGENGINE_API_KEY": key, "PGENGINE_INFERENCE": "worker"}
    chosen["POSTGRES_PASSWORD"] = os.environ.get("PGPASSWORD", "unused")

    def fill(text):
        """Compose takes its ${NAME:-default} from the shell."""
        return subprocess.check_output(["sh", "-c", f'printf %s "{text}"'], env=chosen, text=True)

    with deployment("redis", tmp_path) as site:
        scratch = {name: value for name, value in site.environment().items() if name.endswith(("_URL", "_PREFIX"))}
        scratch["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

        def start(name, command=None):
            env = os.environ | {variable: fill(value) for variable, value in services[name]["environment"].items()}
            return site.run([fill(word) for word in command or services[name]["command"]], env | scratch)

        def healthy(name):
            return start(name, services[name]["healthcheck"]["test"][1:]).wait() == 0

        assert [step.wait() for step in [start("kernels"), start("migrate")]] == [0, 0]
        assert not healthy("training")
        assert not healthy("api")
        servers = {name: start(name) for name in ("api", "training", "inference")}
        for name in servers:
            wait_for(lambda name=name: healthy(name))

        url, headers = f"http://127.0.0.1:{port}/v1", {"Authorization": f"Bearer {key}"}
        with httpx.Client(base_url=url, headers=headers, timeout=90, trust_env=False) as client:
            job = client.post("/jobs", json={"environment": "CartPole-v1", "algorithm": "ppo", "total_steps": 2000})
            job = client.get(f"/jobs/{job.json()['id']}", params={"wait": 60}).json()
            assert job["status"] == "succeeded"
            answer = client.post(f"/policies/{job['id']}/act", json={"observation": [0, 0, 0, 0]})
            assert answer.json()["action"] in (0, 1)
        assert [servers[name].stop() for name in ("training", "inference")] == [0, 0]
        assert not healthy("training")
