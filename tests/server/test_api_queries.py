"""Action queries, in the API process and on inference workers."""

import json
import math
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from pgengine.policy import Policy
from tests.server.calls import OBSERVATION, TINY, connect, ok, problem, train
from tests.server.harness import deployment, wait_for
from tests.server.in_process import serving

PENDULUM = TINY | {"environment": "Pendulum-v1", "total_steps": 64}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Two APIs on one database: one answers itself, and for the other every policy is too large."""
    with deployment("embedded", tmp_path_factory.mktemp("queries")) as site:
        site.worker("training")
        with connect(process := site.api()) as here, serving(site, max_api_policy_bytes=100) as there:
            yield SimpleNamespace(
                process=process,
                here=here,
                there=there,
                worker=site.worker("inference", 2),
                cartpole=train(here),
                pendulum=train(here, PENDULUM),
            )


def ask(http, job, query):
    return http.post(f"/v1/policies/{job['id']}/act", content=json.dumps(query))


def test_a_recurrent_policy_answers_on_a_worker_and_its_state_goes_out_and_back(servers):
    job = train(servers.here, PENDULUM | {"hyperparameters": TINY["hyperparameters"] | {"recurrent": "gru"}})
    policy, state, actions = Policy.from_bytes(servers.here.get(f"/v1/policies/{job['id']}/file").content), None, []
    act = policy.episode()
    for _ in range(3):
        given = ok(ask(servers.here, job, {"observation": [1, 0, 2], "state": state, "deterministic": True}))
        assert given["action"] == pytest.approx(act([1, 0, 2], deterministic=True))
        state, actions = given["state"], [*actions, *given["action"]]
    assert (job["backend"], len(set(actions))) == ("torch", 3)
    assert problem(ask(servers.here, job, {"observation": [1, 0, 2], "state": "AAAA"}), 422)["field"] == "state"
    assert not any("libtorch" in region.path for region in psutil.Process(servers.process.pid).memory_maps())


def test_an_agent_of_a_team_is_queried_by_name(servers):
    team = {"environment": "mpe/simple_speaker_listener-v4", "algorithm": "maddpg", "n_eval_episodes": 1}
    job = train(servers.here, team | {"total_steps": 50, "eval_freq": 50, "hyperparameters": {"learning_starts": 10}})
    query = {"agent": "speaker_0", "observation": [0.65, 0.15, 0.15], "deterministic": True}
    here, there = (ok(ask(http, job, query)) for http in (servers.here, servers.there))
    assert here == there
    assert [0 <= value <= 1 for value in here["action"]] == [True] * 3


def test_an_answer_describes_the_distribution(servers):
    given = ok(ask(servers.here, servers.cartpole, {"observation": OBSERVATION, "deterministic": True}))
    assert given.keys() == {"action", "log_prob", "probabilities", "deterministic", "policy_id"}
    assert given["policy_id"] == servers.cartpole["policy_id"]
    assert given["action"] == np.argmax(given["probabilities"])
    assert math.exp(given["log_prob"]) == pytest.approx(max(given["probabilities"]), rel=1e-5)


def test_both_ways_give_the_same_answers(servers):
    rng = np.random.default_rng(0)
    queries = [(servers.cartpole, {"observation": OBSERVATION, "action_mask": [0, 1], "seed": 1})]
    for job, width in ((servers.cartpole, 4), (servers.pendulum, 3)):
        for mode in ({"seed": 5}, {"deterministic": True}, {"deterministic": False, "seed": 2**63 - 1}):
            queries.append((job, {"observation": rng.normal(size=width).tolist(), **mode}))
            queries.append((job, {"observations": rng.normal(size=(50, width)).tolist(), **mode}))
    queries.append((servers.cartpole, {"observations": rng.normal(size=(20_000, 4)).tolist(), "seed": 1}))
    with ThreadPoolExecutor(8) as pool:
        remote = list(pool.map(lambda query: ok(ask(servers.there, *query)), queries))
    assert remote == [ok(ask(servers.here, *query)) for query in queries]
    assert remote[0]["action"] == 1


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ({}, "observation"),
        ({"observation": [0, 0, 0]}, "observation"),
        ({"observation": [0, 0, 0, math.nan]}, "observation"),
        ({"observation": [0, 0, 0, 10**400]}, "observation"),
        ({"observation": [0, 0, 0, "1"]}, "observation"),
        ({"observation": json.loads("[" * 150 + "]" * 150)}, "observation"),
        ({"observations": [OBSERVATION, [0, 0, 0, math.inf]]}, "observations.1"),
        ({"observation": OBSERVATION, "action_mask": [0, 0]}, "action_mask"),
        ({"observation": OBSERVATION, "determinstic": True}, "determinstic"),
    ],
)
def test_both_ways_refuse_a_bad_query_by_field(servers, query, field):
    here, there = (problem(ask(http, servers.cartpole, query), 422) for http in (servers.here, servers.there))
    assert here["field"] == field
    assert there == here


def test_a_job_deleted_through_another_api_stops_answering(servers):
    job = train(servers.here)
    ok(ask(servers.here, job, {"observation": OBSERVATION}))
    assert servers.there.delete(f"/v1/jobs/{job['id']}").status_code == 204
    wait_for(lambda: ask(servers.here, job, {"observation": OBSERVATION}).status_code == 404)


@pytest.mark.skipif(not psutil.LINUX, reason="needs the list of loaded libraries")
def test_the_api_answers_without_torch(servers):
    ok(ask(servers.here, servers.cartpole, {"observation": OBSERVATION}))
    libraries = [region.path for region in psutil.Process(servers.process.pid).memory_maps()]
    assert any("llvmlite" in path for path in libraries)
    assert not any("libtorch" in path for path in libraries)


def test_with_no_inference_worker_only_large_policies_are_unavailable(servers):
    query = {"observation": OBSERVATION}
    servers.worker.send_signal(signal.SIGSTOP)
    try:
        for _ in ("while it still seems alive", "once it is known to be silent"):
            response = ask(servers.there, servers.cartpole, query)
            assert "none is running" in problem(response, 503)["detail"]
            assert response.headers["Retry-After"]
        ok(ask(servers.here, servers.cartpole, query))
    finally:
        servers.worker.send_signal(signal.SIGCONT)
    wait_for(lambda: ask(servers.there, servers.cartpole, query).status_code == 200)
