"""`pgengine serve` as a user runs it."""

import signal
import socket

import gymnasium
import httpx
import pytest

from pgengine.policy import Policy
from pgengine.query import Query, answer
from pgengine_server.store import workers
from tests.server.calls import OBSERVATION
from tests.server.harness import free_port, healthy, running, wait_for
from tests.server.runs import MODULES, endless, history, outcome, undisturbed


def test_the_main_job(site):
    server = site.serve(inference="worker", **MODULES)
    with httpx.Client(base_url=f"{server.url}/v1", timeout=90, trust_env=False) as client:
        job = client.post("/jobs", json={"environment": "CartPole-v1", "algorithm": "ppo", "seed": 0}).json()
        job = client.get(f"/jobs/{job['id']}", params={"wait": 60}).json()
        assert job["status"] == "succeeded"

        site.job(site.submit(endless()), lambda job: job.status == "running")  # queries do not wait for the trainer
        env = gymnasium.make("CartPole-v1", max_episode_steps=100)
        observation, _ = env.reset(seed=0)
        terminated = truncated = False
        while not (terminated or truncated):
            reply = client.post(f"/policies/{job['id']}/act", json={"observation": observation.tolist()})
            observation, _, terminated, truncated, _ = env.step(reply.json()["action"])
        assert not terminated

        query = {"observations": [OBSERVATION] * 20, "deterministic": False, "seed": 1}
        expected = answer(Policy.from_bytes(client.get(f"/policies/{job['id']}/file").content), Query(**query))
        assert client.post(f"/policies/{job['id']}/act", json=query).json() == expected | {
            "policy_id": job["policy_id"]
        }


def test_a_job_survives_everything_that_can_happen_to_the_server(embedded):
    site = embedded
    settings = {
        "lease_seconds": 10_000,
        "checkpoint_seconds": 0.5,
        **MODULES,
    }  # so no restart can be waiting for a lease
    server = site.serve(**settings)
    job_id = site.submit(endless())

    def goes_on():
        before = site.job(job_id)
        site.job(job_id, lambda job: job.policy_id and job.steps > before.steps + 512)

    assert "another `pgengine serve` is using" in refusal(site.start("serve", "--port", free_port()))
    goes_on()
    processes = server.descendants()
    server.stop(signal.SIGKILL)
    wait_for(lambda: not any(map(running, processes)))

    server = site.serve(**settings)
    goes_on()
    processes = server.descendants()
    for process in processes:
        if process.ppid() == server.pid:
            process.kill()
    wait_for(lambda: not any(map(running, processes)))
    goes_on()
    wait_for(lambda: healthy(server.url) and workers.alive(site.db, "inference"))
    assert "The training process was killed by signal 9" in server.output

    processes, rewinds = server.descendants(), history(site, job_id, "rewind")
    assert server.stop(signal.SIGINT) == 0
    assert not any(map(running, processes))
    assert "Traceback" not in server.output
    stopped = site.job(job_id)
    assert (stopped.status, stopped.status_reason) == ("queued", "its worker was shut down")

    worker = site.worker(**MODULES)
    goes_on()
    worker.stop()
    assert history(site, job_id, "rewind") == rewinds
    assert outcome(site, job_id) == undisturbed(site.job(job_id))


def refusal(process):
    assert process.wait(60) != 0
    assert "Traceback" not in process.output
    return process.output


def test_a_port_in_use_is_refused(embedded):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(embedded.start("serve", "--port", taken.getsockname()[1]))


def test_an_open_address_needs_a_key_before_anything_starts(embedded):
    assert "PGENGINE_API_KEY" in refusal(embedded.start("serve", "--host", "0.0.0.0", "--port", free_port()))
    assert not embedded.settings.data_dir.exists()


@pytest.mark.parametrize("setting", ["database_url", "broker_url"])
def test_a_bad_url_is_named_but_not_shown(embedded, setting):
    output = refusal(embedded.start("serve", "--port", free_port(), **{setting: "mysql://user:hunter2@127.0.0.1/x"}))
    assert f"PGENGINE_{setting.upper()}" in output
    assert "hunter2" not in output
