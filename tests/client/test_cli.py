import json
import signal
import subprocess
import sys

import pytest

import pgengine
from tests.client.commands import invoke, refusal, run, table
from tests.server.calls import ENDLESS, TINY
from tests.server.harness import ROOT, free_port, wait_for

COMMAND = [sys.executable, "-P", "-m", "pgengine_server"]
SMALL = ["--steps", "5.12e2", "-s", "n_envs=1", "-s", "n_steps=64", "-s", "net_arch=[8]"]
JOB = "environment: CartPole-v1\nalgorithm: ppo\nname: Zoë\ntotal_steps: 1e3\nhyperparameters:\n  learning_rate: 1e-3\n"
JOB_JSON = {"environment": "CartPole-v1", "algorithm": "ppo", "name": "Zoë", "total_steps": 1000}
JOB_JSON["hyperparameters"] = {"learning_rate": 0.001}

pytestmark = pytest.mark.usefixtures("client")


def test_help_imports_nothing_heavy():
    result = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert b"train" in result.stdout
    assert "typer" in imported
    assert not imported & {"pgengine", "numpy", "httpx", "fastapi", "sqlalchemy", "rich", "ruamel.yaml"}


def test_train_shows_progress_and_prints_an_address_that_answers(client):
    result = invoke("train", "CartPole-v1", "ppo", *SMALL, "--seed", 4, "--name", "mine", "-s", "gamma=9e-1")
    job = next(client.jobs())
    assert (result.exit_code, result.stdout) == (0, f"{client.url}/v1/policies/{job['policy_id']}\n")
    assert (job["seed"], job["name"], job["hyperparameters"]["gamma"]) == (4, "mine", 0.9)
    last_return = client.curves(job["id"], "rollout/ep_rew_mean")[-1]["value"]
    assert f"512/512 return {last_return:.5g}" in result.stderr
    answer = json.loads(run("act", result.stdout.strip(), "[0, 1e-1, 0, -0.1]", "--greedy"))
    assert answer == client.act(job["id"], [0, 0.1, 0, -0.1], deterministic=True)


def test_a_jobs_results_are_printed(client, job, tmp_path, monkeypatch):
    assert json.loads(run("job", job["id"])) == job
    assert [job["id"], "succeeded"] in [row[:2] for row in table("jobs", "--status", "succeeded", "--limit", 1000)]
    assert len(json.loads(run("jobs", "--limit", 1, "--json"))) == 1
    assert len(run("curves", job["id"], "eval/mean_reward").splitlines()) == 1 + 4
    assert job["policy_id"] in run("checkpoints", job["id"])
    assert len(json.loads(run("act", job["id"], "[[0,0,0,0],[1,1,1,1]]", "--batch"))["actions"]) == 2
    monkeypatch.chdir(tmp_path)
    assert pgengine.load(run("download", job["id"]).strip()).info.step == client.policy(job["id"])["step"]


def test_the_catalogues_are_printed():
    assert "Proximal policy" in run("algorithms")
    assert "clip_range" in run("algorithms", "ppo")
    assert "Noisy-v0" in run("environments")


def test_a_job_is_steered(client):
    job_id = client.submit(**ENDLESS)["id"]
    run("pause", job_id)
    wait_for(lambda: client.job(job_id)["status"] == "paused")
    assert f"/{10**13}" in run("resume", job_id, "--steps", "1e13")
    assert "cancelled" in run("cancel", job_id)
    assert refusal("watch", job_id) == f"error: {job_id} was cancelled"
    run("delete", job_id)
    assert "there is no job" in refusal("job", job_id)


def test_ctrl_c_leaves_the_job_running_and_says_so(client):
    job_id = client.submit(**ENDLESS)["id"]
    command = ["env", "--default-signal=INT", *COMMAND, "watch", job_id]  # a shell's background jobs ignore it
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert job_id in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        output = process.stderr.read()
    assert process.returncode == 130
    assert f"pgengine cancel {job_id}" in output
    assert "Traceback" not in output
    assert client.cancel(job_id)["status"] == "cancelled"


def test_a_name_stays_text(client):
    client.submit(**TINY, name="[red]:smile:\x1b]0;x\x07\x9b2J\n\u202e日本")
    assert run("jobs", "--limit", 1).endswith("[red]:smile:\\x1b]0;x\\x07\\x9b2J\\n\\u202e日本\n")
    assert run("jobs", "--limit", 1, "--json").isascii()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "CartPole-v1"], "name an environment and an algorithm"),
        (["train", "CartPole-v1", "pop"], "did you mean 'ppo'"),
        (["train", "CartPole-v1", "ppo", "-s", "gamma"], "expected NAME=VALUE"),
        (["train", "CartPole-v1", "ppo", "-s", "net_arch=[8"], "--set net_arch, line 1"),
        (["train", "CartPole-v1", "ppo", "-s", "gamma=.nan"], "hyperparameters.gamma"),
        (["train", "Raising-v0", "ppo", *SMALL], "failed: RuntimeError: the simulator said"),
        (["train", "-f", "no-such-file.yaml"], "No such file"),
        (["act", "", "0"], "'' is not an id or a name"),
        (["delete", ".."], "'..' is not an id or a name"),
        (["algorithms", "pop"], "unknown algorithm"),
    ],
)
def test_a_refusal_is_one_line(arguments, message):
    assert message in refusal(*arguments)


@pytest.mark.parametrize(
    ("variable", "value", "command", "message"),
    [
        ("PGENGINE_URL", "http://127.0.0.1:{port}", "jobs", "start a server with 'pgengine serve'"),
        ("PGENGINE_URL", "127.0.0.1:{port}", "jobs", "must start with http://"),
        ("PGENGINE_API_KEY", "wrong", "jobs", "the API key is missing or wrong"),
        ("PGENGINE_API_KEY", "", "jobs", "(set PGENGINE_API_KEY)"),
        ("PGENGINE_INFERENCE", "gpu", "migrate", "PGENGINE_INFERENCE: "),
        ("PGENGINE_DATABASE_URL", "mysql://me:secret@db/x", "migrate", "PGENGINE_DATABASE_URL must look like"),
    ],
)
def test_a_wrong_setting_is_one_line(monkeypatch, variable, value, command, message):
    monkeypatch.setenv(variable, value.format(port=free_port()))
    assert message in (line := refusal(command))
    assert "secret" not in line


def submit_file(client, path, *arguments):
    job = client.job(run("train", "--detach", "--file", path, *arguments).strip())
    client.delete(job["id"])
    return job


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(JOB.encode(), id="yaml"),
        pytest.param(JOB.replace("\n", "\r\n").encode("utf-8-sig"), id="notepad"),
        pytest.param(JOB.encode("utf-16"), id="powershell"),
        pytest.param(f"---\n# mine\n{JOB}\n\n".replace("1e3", "1_000  # steps").encode(), id="comments"),
        pytest.param(json.dumps(JOB_JSON, indent="\t").encode("utf-8-sig"), id="json with tabs"),
        pytest.param(json.dumps(JOB_JSON, separators=(",", ":")).encode(), id="compact json"),
    ],
)
def test_a_job_file_is_read_as_people_save_it(client, tmp_path, content):
    (tmp_path / "job").write_bytes(content)
    job = submit_file(client, tmp_path / "job")
    assert (job["name"], job["total_steps"], job["hyperparameters"]["learning_rate"]) == ("Zoë", 1000, 0.001)


@pytest.mark.parametrize(("written", "name"), [("no", "no"), ("2030-01-02", "2030-01-02"), ('"\\ud83d\\ude00"', "😀")])
def test_a_name_in_a_file_stays_text(client, tmp_path, written, name):
    (tmp_path / "job").write_text(JOB.replace("Zoë", written))
    assert submit_file(client, tmp_path / "job")["name"] == name


def test_options_override_a_file(client):
    job = submit_file(client, ROOT / "examples/pendulum.yaml", "--seed", 9, "-s", "learning_rate=5e-4")
    assert (job["seed"], job["total_steps"], job["environment"]["kwargs"]) == (9, 10_000, {"g": 3.7})
    assert (job["hyperparameters"]["learning_rate"], job["hyperparameters"]["net_arch"]) == (5e-4, [64, 64])


def test_options_fill_a_key_that_the_file_leaves_empty(client, tmp_path):
    (tmp_path / "job").write_text(JOB.replace("  learning_rate: 1e-3\n", ""))
    job = submit_file(client, tmp_path / "job", "-s", "gamma=0.5", "-s", "max_grad_norm=null")
    assert (job["hyperparameters"]["gamma"], job["hyperparameters"]["max_grad_norm"]) == (0.5, None)


@pytest.mark.parametrize(("output", "cause"), [("no/file", "No such file or directory: 'no/file'"), (".", ": '.'")])
def test_a_download_that_cannot_be_saved_names_its_target(job, output, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert refusal("download", job["id"], "-o", output).endswith(cause)
    assert list(tmp_path.iterdir()) == []


ALIASES = "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(f"{JOB}name: again\n".encode(), "line 7, column 1: found duplicate key", id="duplicate"),
        pytest.param(b'{"seed": 1,\n"seed": 2}', "line 2, column 1: found duplicate key", id="json duplicate"),
        pytest.param(JOB.replace("  l", "\tl").encode(), "line 6, column 1: found character '\\t'", id="tab"),
        pytest.param(JOB.encode("cp1252"), "save it as UTF-8", id="cp1252"),
        pytest.param(f"{JOB}---\n{JOB}".encode(), "line 7", id="two jobs"),
        pytest.param(b"name: !!python/name:os.getcwd", "line 1", id="python tag"),
        pytest.param(b"", "expected the fields of one job", id="empty"),
        pytest.param(b"[" * 5000, "depth", id="deep"),
        pytest.param(b"#" * (2**20 + 1), "1 MiB at most", id="large"),
        pytest.param(ALIASES.encode(), "too large", id="aliases"),
    ],
)
def test_a_bad_job_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "job").write_bytes(content)
    assert message in refusal("train", "-f", tmp_path / "job")


def test_the_list_of_jobs_shows_one_whose_environment_has_no_id(client):
    spaces = {"observation_space": {"type": "box", "shape": [1]}, "action_space": {"type": "discrete", "n": 2}}
    client.cancel(client.submit({"type": "remote", **spaces}, "ppo")["id"])
    assert "  remote  " in run("jobs", "--limit", 1)
