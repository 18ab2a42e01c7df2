"""Datasets, recording, imitation and analysis through a real server."""

import json

import numpy as np
import pytest

from pgengine_client import ApiError
from tests.client.commands import invoke, refusal, run, table
from tests.client.conftest import KEY
from tests.server.calls import TINY, connect, ok, problem
from tests.server.harness import wait_for

CORRIDOR = "pgengine/ShortCorridor-v0"


@pytest.fixture
def http(site):
    with connect(site, headers={"Authorization": f"Bearer {KEY}"}) as made:
        yield made


def refused(call, *arguments, **options):
    with pytest.raises(ApiError) as caught:
        call(*arguments, **options)
    return caught.value


def test_imitate_then_reinforce_with_the_sources_deleted_on_the_way(client, tmp_path):
    observations = np.random.default_rng(0).normal(0, [1, 1, 0.1, 1], (2000, 4))
    rows = [";".join(map(str, [*row, int(row @ [0.1, 0.3, 10, 2] > 0)])).replace(".", ",") for row in observations]
    (tmp_path / "expert.csv").write_text("\r\n".join(["x;v;angle;spin;Action", *rows]), "utf-8-sig")
    assert "choosing from: x,v,angle,spin" in refusal("datasets", "upload", tmp_path / "expert.csv")
    dataset = run("datasets", "upload", tmp_path / "expert.csv", "--observation", "x,v,angle,spin").strip()
    assert [dataset, "2000", "expert.csv"] in table("datasets", "list")

    imitation = client.submit("CartPole-v1", "mle", dataset=dataset, total_steps=30_000, seed=0)
    run("datasets", "delete", dataset)
    assert refused(client.dataset, dataset).status == 404
    assert refused(client.submit, "CartPole-v1", "mle", dataset=dataset).field == "dataset"
    assert client.wait(imitation["id"])["evaluation"]["score"] > 475
    client.resume(imitation["id"], total_steps=31_000)
    imitation = client.wait(imitation["id"])
    assert imitation["status"] == "succeeded"

    job = run("train", "CartPole-v1", "ppo", "--init-from", imitation["id"], "--steps", 1000, "--seed", 0, "-d").strip()
    client.delete(imitation["id"])
    client.resume(job, total_steps=client.wait(job)["steps"] + 1)
    job = client.wait(job)
    assert (job["status"], job["init_from"]) == ("succeeded", imitation["policy_id"])
    assert job["evaluation"]["score"] > 475
    assert refused(client.submit, "CartPole-v1", "ppo", init_from=imitation["id"]).field == "init_from"


def test_an_upload_as_curl_sends_it_and_a_row_that_does_not_fit_later(http):
    body = "obs_0,obs_1,obs_2,obs_3,action,when\n0,0,0,0.5,1,May\n\n0,0,0,0,2,June\n"
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    dataset = ok(http.post("/v1/datasets", content=body, headers=form), 201)
    assert (dataset["rows"], dataset["ignored_columns"]) == (2, ["when"])
    assert ok(http.get(f"/v1/datasets/{dataset['id']}")) == dataset
    job = {"algorithm": "mle", "dataset": dataset["id"]}
    misfit = problem(http.post("/v1/jobs", json=job | {"environment": "CartPole-v1"}), 422)
    assert misfit["detail"] == "dataset: line 4: the action is 2, but must be a whole number from 0 to 1"
    assert "needs 3 rows" in problem(http.post("/v1/jobs", json=job), 422)["detail"]
    stated = {"action_space": '{"type": "discrete", "n": 2}'}
    assert "line 4" in problem(http.post("/v1/datasets", content=body, params=stated), 422)["detail"]
    problem(http.post("/v1/datasets", files={"file": body}), 415)


def test_a_recording_downloads_uploads_and_is_imitated_without_an_environment(client, job, tmp_path):
    dataset = run("record", job["id"], "--steps", 250, "--sample", "--name", "mine").strip()
    recording, made = next(client.jobs(kind="record")), client.dataset(dataset)
    assert (recording["dataset_id"], recording["policy"], recording["steps"]) == (dataset, job["policy_id"], 250)
    assert (made["rows"], made["job_id"], made["name"]) == (250, recording["id"], "mine")
    client.delete(recording["id"])
    first = client.download_dataset(dataset, tmp_path / "first.jsonl").read_text()
    for name in ("rows.csv", "rows.jsonl"):
        again = client.upload_dataset(run("datasets", "download", dataset, "-o", tmp_path / name).strip())
        assert client.download_dataset(again["id"], tmp_path / "again.jsonl").read_text() == first
    result = invoke("train", "mle", "--dataset", dataset, "--steps", 640)
    assert "Log-likelihood" in result.stderr
    policy = result.stdout.strip().rpartition("/")[2]
    assert client.policy(policy)["environment"] is None
    assert refused(client.record, policy).field == "environment"
    assert refused(client.record, policy, "Pendulum-v1").field == "environment"
    assert refused(client.record, job["id"], total_steps=10**9).field == "total_steps"


@pytest.mark.parametrize("kind", ["record", "gradient_analysis"])
def test_a_paused_job_of_any_kind_ends_as_an_undisturbed_one_does(client, job, tmp_path, kind):
    size = {"total_steps": 2500} if kind == "record" else {"estimates": 14, "critic_batches": 2, "reference_batches": 2}
    size |= {} if kind == "record" else {"batch_episodes": 4}
    request = {"kind": kind, "policy": job["id"], "environment": "Paced-v0", "seed": 0, **size}
    paused = client.create(request)["id"]
    wait_for(lambda: client.job(paused)["status"] == "running")
    client.pause(paused)
    wait_for(lambda: client.job(paused)["status"] == "paused")
    assert refused(client.resume, paused, total_steps=10**6).field == "total_steps"
    client.resume(paused)

    def outcome(job_id):
        ended = client.wait(job_id)
        assert (ended["status"], ended["steps"], ended["reproducible"]) == ("succeeded", ended["total_steps"], True)
        return ended.get("result") or client.download_dataset(ended["dataset_id"], tmp_path / "rows").read_bytes()

    assert outcome(paused) == outcome(client.create(request)["id"])
    assert refused(client.resume, paused).status == 409


def test_a_large_mdp_is_analysed_in_the_policys_own_environment_and_lists_stay_light(client, http):
    transitions = np.random.default_rng(0).dirichlet(np.ones(200), (200, 2)).tolist()
    kwargs = {"transitions": transitions, "rewards": [[0, 1]] * 200, "start": [1] + [0] * 199}
    environment = {"id": "pgengine/FiniteMDP-v0", "kwargs": kwargs, "max_episode_steps": 5}
    source = client.train(**TINY | {"environment": environment})
    analysis = client.analyze(source["id"], gamma=0.5, estimates=4, critic_batches=2)
    assert analysis["result"]["optimum"]["value"] == pytest.approx(2 * (1 - 0.5**5))
    assert ok(http.get(f"/v1/jobs/{analysis['id']}/environment"))["kwargs"] == kwargs
    assert len(http.get("/v1/jobs", params={"limit": 2}).content) < 5000


def test_analyze_prints_a_table_or_json(client):
    arguments = ("analyze", "-e", CORRIDOR, "-s", "estimates=5", "-s", "critic_batches=2", "-s", "lambdas=[0.5]")
    lines = run(*arguments).splitlines()
    assert "(exact)" in lines[0]
    assert [line.split()[0] for line in lines[1:7]] == [
        *("ESTIMATOR", "finite_difference", "reinforce", "baseline", "q_critic", "gae_0.5")
    ]
    assert json.loads(run(*arguments, "--json"))["reference"]["exact"]
    assert "environment: required" in refusal("analyze")
    assert refused(client.create, {"kind": "recrod"}).suggestion == "record"


@pytest.mark.parametrize(
    ("environment", "optimum"), [(CORRIDOR, [2**0.5 - 1, 2 - 2**0.5]), ("pgengine/RockPaperScissors-v0", [1 / 3] * 3)]
)
def test_a_default_query_samples_at_the_optimal_probabilities(client, environment, optimum):
    job = client.train(environment, "reinforce_baseline", seed=0)
    answer = client.act_batch(job["id"], [0] * 20_000, seed=0)
    assert not answer["deterministic"]
    assert np.bincount(answer["actions"]) / 20_000 == pytest.approx(optimum, abs=0.05)


def test_a_continuing_task_shows_its_reward_per_step(client):
    result = invoke("train", "pgengine/AccessControl-v0", "actor_critic", "--steps", 5000)
    assert "reward per step " in result.stderr
    assert "Reward per step " in result.stderr
    assert "reward_per_step" in run("jobs", "--limit", 1)
