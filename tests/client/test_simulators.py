"""Remote simulators against a real server."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from pgengine_client import ApiError, Client, JobFailed
from tests.client.conftest import KEY
from tests.server.calls import TINY
from tests.server.harness import ROOT, deployment, wait_for

REMOTE = {"type": "remote", "observation_space": {"type": "box", "shape": [1]}}
REMOTE["action_space"] = {"type": "discrete", "n": 2}
SMALL = {"hyperparameters": {"n_steps": 64, "n_epochs": 1, "net_arch": [8]}}


@pytest.fixture
def remote(client):
    job_id = client.submit(REMOTE, "ppo", total_steps=10**6, **SMALL)["id"]
    yield job_id
    client.delete(job_id)


def batch(answer, copies=32, reward=1):
    step = {"observations": [[0]] * copies}
    return step | {"rewards": [reward] * copies, "state": answer["state"]} if answer else step


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_the_javascript_example_trains_a_policy_that_balances_gymnasiums_pole(client):
    command = ["node", ROOT / "examples/cartpole_simulator.mjs", "30000"]
    job_id, status, *_ = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    recorded = client.record(job_id, "CartPole-v1", total_steps=2000, deterministic=True)
    assert status == "succeeded"
    assert client.curves(recorded["id"], "rollout/ep_rew_mean")[-1]["value"] > 100  # a random policy gets 22


class Nested(gymnasium.Env):
    observation_space = spaces.Dict(b=spaces.Discrete(3, start=5), a=spaces.Box(-np.inf, np.inf, (2, 2), np.float64))
    action_space = spaces.Tuple([spaces.MultiDiscrete([2, 2]), spaces.Box(0, 1, (1,))])

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {"action_mask": np.array([0, 1, 1, 1])}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action[0][0] == 1
        return self.reset()[0], 1.0, True, False, {}


def test_one_call_trains_in_a_local_environment(client):
    job = client.simulate(Nested(), total_steps=64, **SMALL)
    assert (job["steps"], job["evaluation"]["mean_return"], job["reproducible"]) == (64, 1, False)
    observation = {"a": [[0, 0], [0, 0]], "b": 7}
    assert client.act(job["id"], observation, action_mask=[1, 0, 0, 1])["action"][0] == [0, 1]
    assert client.step(job["id"], {"observation": observation, "action_mask": [1] * 4})["done"]


def test_a_retried_step_counts_once_and_silent_simulators_hold_nothing_up(client):
    job_id = client.submit(REMOTE, "ppo", total_steps=640, log_freq=640, **SMALL)["id"]
    client.step(job_id, batch(None))  # opens episodes, and is never heard of again
    client.step(job_id, batch(client.step(job_id, batch(None, 8)), 8))  # vanishes in mid-episode
    answer = client.step(job_id, batch(None))
    while not answer["done"]:
        step = batch(answer)
        answer = client.step(job_id, step)
        client.step(job_id, step | {"rewards": [100] * 32})
    assert [point["value"] for point in client.curves(job_id, "rollout/reward_per_step")] == [1]
    assert [(each["number"], each["steps"]) for each in client.simulators(job_id)][1:] == [(2, 8), (1, 0)]


def test_a_simulator_that_outruns_the_learner_waits_for_it(client, remote):
    answer = client.step(remote, batch(None))
    client.pause(remote)
    wait_for(lambda: client.job(remote)["status"] == "paused")

    def run(answer):
        for _ in range(40):
            answer = client.step(remote, batch(answer))

    def sent():
        return next(client.simulators(remote))["steps"]

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, answer)
        wait_for(lambda: sent() > 64 + 256)
        with pytest.raises(TimeoutError):
            running.result(0.3)
        assert sent() == 64 + 256 + 32
        client.resume(remote)
        running.result()
    assert sent() == 40 * 32


def test_a_job_without_simulators_lets_others_by_and_comes_back_for_a_step(client, remote):
    answer = client.step(remote, batch(None))
    client.train(**TINY)
    assert client.job(remote)["status_reason"] == "waiting for its simulators"
    client.step(remote, batch(answer))
    wait_for(lambda: client.job(remote)["status"] == "running")


def test_only_a_remote_job_takes_steps_and_its_end_ends_the_simulator(client, job, remote):
    with pytest.raises(ApiError, match="remote"):
        client.step(job["id"], batch(None))
    with pytest.raises(ApiError, match=r"observations\.0: expected a list of 1"):
        client.simulate(gymnasium.make("CartPole-v1"), job_id=remote)
    client.cancel(remote)
    cart = gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda o: o[:1], spaces.Box(-5, 5))
    with pytest.raises(JobFailed, match="cancelled"):
        client.simulate(cart, job_id=remote)


def test_a_socket_gives_its_key_first_and_then_steps(site, client, remote):
    url = f"ws{site.url[4:]}/v1/jobs/{remote}/step"

    def say(socket, message):
        socket.send(json.dumps(message))
        return json.loads(socket.recv())

    for first in ({"api_key": "wrong"}, {}, batch(None)):
        with connect(url, proxy=None) as socket:
            assert say(socket, first)["status"] == 401
            with pytest.raises(ConnectionClosed):
                socket.recv()
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, origin="http://elsewhere.test", proxy=None)
    assert list(client.simulators(remote)) == []
    with connect(url, proxy=None) as socket:
        assert say(socket, {"api_key": KEY}) == {"ready": True}
        answer = say(socket, {"observation": [0]})
        assert say(socket, {"observation": [0], "state": answer["state"]})["field"] == "reward"
        answer = say(socket, {"observation": [0], "reward": 1, "state": answer["state"]})
    assert client.step(remote, {"observation": [0], "reward": 1, "state": answer["state"]})["action"] in (0, 1)
    assert next(client.simulators(remote))["steps"] == 2


def test_steps_may_go_to_any_api_and_none_is_lost_when_an_api_and_the_worker_are_killed(tmp_path):
    with deployment("redis", tmp_path, checkpoint_seconds=0.05) as site:
        apis, worker = [site.api(), site.api()], site.worker()
        clients = [Client(api.url) for api in apis]
        job_id = clients[0].submit(REMOTE, "ppo", total_steps=10**6, log_freq=64, **SMALL)["id"]
        answer = clients[0].step(job_id, batch(None, 4))
        for number in range(1, 16 * 30 + 1):
            answer = clients[number % len(clients)].step(job_id, batch(answer, 4, number))
            if number == 300:
                for process in (apis[1], worker):
                    process.kill()
                    process.wait()
                clients.pop().close()
                site.worker()
        wait_for(lambda: clients[0].job(job_id)["steps"] == 64 * 30)
        curve = clients[0].curves(job_id, "rollout/reward_per_step")
        assert [point["step"] for point in curve] == list(range(64, 64 * 30 + 1, 64))
        assert 64 * sum(point["value"] for point in curve) == 4 * sum(range(16 * 30 + 1))
