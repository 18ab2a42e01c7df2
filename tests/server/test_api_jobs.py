"""The HTTP contract for jobs, against `pgengine serve`."""

import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import pytest

import pgengine
from tests.server.calls import ENDLESS, OBSERVATION, TINY, connect, finish, ok, problem, read_events, submit, train
from tests.server.harness import deployment, wait_for


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with deployment("embedded", tmp_path_factory.mktemp("jobs")) as site, connect(site.serve()) as client:
        yield client


@pytest.fixture(scope="module")
def job(http):
    return train(http, TINY | {"name": "first try"})


@pytest.fixture
def endless(http):
    """The path of a job that is running and has a checkpoint."""
    path = f"/v1/jobs/{submit(http, ENDLESS)}"
    wait_for(lambda: ok(http.get(path))["policy_id"])
    yield path
    http.delete(path)


def test_one_request_trains_a_policy_whose_answers_balance_the_pole(http):
    # As plain `curl -d` sends it.
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    body = '{"environment": "CartPole-v1", "algorithm": "ppo", "seed": 0}'
    job = finish(http, ok(http.post("/v1/jobs", content=body, headers=form), 201)["id"])
    assert job["status"] == "succeeded"

    envs = gymnasium.make_vec("CartPole-v1", 100, vectorization_mode="sync")
    observations, _ = envs.reset(seed=1000)
    playing, returns = True, 0
    for _ in range(500):
        answer = ok(http.post(f"/v1/policies/{job['id']}/act", json={"observations": observations.tolist()}))
        observations, rewards, terminated, _, _ = envs.step(answer["actions"])
        returns += rewards * playing
        playing &= ~terminated
    assert returns.mean() >= 475


def test_a_job_shows_its_settings_in_full_and_its_result(job):
    expected = {"kind": "train", "name": "first try", "algorithm": "ppo", "steps": 512, "total_steps": 512, "seed": 0}
    assert job | expected | {"error": None, "status_reason": None, "reproducible": True} == job
    assert job["environment"] == {"type": "registered", "id": "CartPole-v1", "kwargs": {}, "max_episode_steps": None}
    assert job["hyperparameters"]["net_arch"] == [8]
    assert {"gamma", "gae_lambda", "clip_range", "ent_coef"} < job["hyperparameters"].keys()
    assert (job["evaluation"]["metric"], job["evaluation"]["episodes"]) == ("return", 2)
    times = [job["created_at"], job["started_at"], job["finished_at"]]
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", time) for time in times)


def test_a_jobs_settings_can_be_submitted_again_for_the_same_policy(http, job):
    fields = ("environment", "algorithm", "hyperparameters", "total_steps", "seed", "eval_freq", "n_eval_episodes")
    again = train(http, {field: job[field] for field in fields})
    first, second = (http.get(f"/v1/policies/{each['id']}/file").content for each in (job, again))
    assert first == second


def test_one_idempotency_key_makes_one_job(http):
    request = {field: value for field, value in TINY.items() if field != "seed"}

    def post(body):
        return http.post("/v1/jobs", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(post, [request, dict(reversed(request.items()))] * 3))
    (location,) = {response.headers["Location"] for response in responses}
    assert {ok(response, 201)["id"] for response in responses} == {ok(http.get(location))["id"]}
    assert "different request" in problem(post(request | {"total_steps": 64}), 409)["detail"]


def test_jobs_are_listed_newest_first_by_page(http):
    made = [train(http, TINY | {"environment": "Acrobot-v1", "total_steps": 64})["id"] for _ in range(3)]
    only = {"environment": "Acrobot-v1", "status": ["succeeded", "failed"], "limit": 2}
    first = ok(http.get("/v1/jobs", params=only))
    second = ok(http.get("/v1/jobs", params=only | {"cursor": first["next_cursor"]}))
    assert [job["id"] for job in first["data"] + second["data"]] == made[::-1]
    assert second["next_cursor"] is None
    assert ok(http.get("/v1/jobs", params=only | {"status": "paused"}))["data"] == []


def test_curves_are_flat_rows_by_rising_step(http, job):
    path = f"/v1/jobs/{job['id']}/curves"
    rows = ok(http.get(path))["data"]
    assert {"rollout/ep_rew_mean", "eval/mean_reward", "time/fps"} < {row["name"] for row in rows}
    assert [row["step"] for row in rows] == sorted(row["step"] for row in rows)
    evaluations = [row for row in rows if row["name"] == "eval/mean_reward"]
    assert [row["step"] for row in evaluations] == [128, 256, 384, 512]
    thinned = ok(http.get(path, params={"name": "eval/mean_reward", "max_points": 2}))["data"]
    assert thinned == [evaluations[0], evaluations[-1]]

    table = list(csv.DictReader(io.StringIO(http.get(path, params={"format": "csv"}).text)))
    values = [float(row["value"]) if row["value"] else None for row in table]
    assert [row | {"step": int(row["step"]), "value": value} for row, value in zip(table, values, strict=True)] == rows


def test_checkpoints_are_listed_described_and_downloaded(http, job, tmp_path):
    path = f"/v1/jobs/{job['id']}/checkpoints"
    checkpoints = ok(http.get(path))["data"]
    assert [checkpoint["step"] for checkpoint in checkpoints] == [128, 256, 384, 512]
    cursor = ok(http.get(path, params={"limit": 3}))["next_cursor"]
    assert ok(http.get(path, params={"cursor": cursor}))["data"] == checkpoints[3:]

    policy = ok(http.get(f"/v1/policies/{job['id']}"))
    assert policy == ok(http.get(f"/v1/policies/{job['policy_id']}"))
    assert policy["evaluation"]["score"] == max(checkpoint["evaluation"]["score"] for checkpoint in checkpoints)
    assert policy["action_space"] == {"type": "discrete", "n": 2, "start": 0}

    (tmp_path / "policy").write_bytes(http.get(f"/v1/policies/{job['id']}/file").content)
    served = ok(http.post(f"/v1/policies/{job['id']}/act", json={"observation": OBSERVATION, "seed": 3}))
    assert pgengine.load(tmp_path / "policy").act(OBSERVATION, seed=3) == served["action"]


def test_a_stream_gives_every_event_once_and_ends_with_the_job(http):
    path = f"/v1/jobs/{submit(http)}"
    response = http.get(f"{path}/events")
    assert response.headers["content-type"].startswith("text/event-stream")
    events = read_events(response.text)
    assert [number for number, _, _ in events] == list(range(1, len(events) + 1))
    assert [data["status"] for _, kind, data in events if kind == "status"] == ["queued", "running", "succeeded"]
    streamed = [point for _, kind, data in events if kind == "metrics" for point in data["points"]]
    assert sorted(streamed, key=lambda point: (point["step"], point["name"])) == ok(http.get(f"{path}/curves"))["data"]

    def after(number):
        return http.get(f"{path}/events", headers={"Last-Event-ID": str(number)})

    assert read_events(after(2).text) == events[2:]
    assert after(len(events)).status_code == 204
    assert problem(after(len(events) + 1), 422)["field"] == problem(after("x"), 422)["field"] == "Last-Event-ID"


def test_a_job_pauses_resumes_and_is_cancelled(http, endless):
    assert ok(http.get(endless, params={"wait": 0.2}))["status"] == "running"
    ok(http.post(f"{endless}/pause"))
    paused = wait_for(lambda: (job := ok(http.get(endless)))["status"] == "paused" and job)
    ok(http.post(f"{endless}/resume"))
    wait_for(lambda: ok(http.get(endless))["steps"] > paused["steps"])

    with ThreadPoolExecutor(8) as pool:
        waits = [pool.submit(http.get, endless, params={"wait": 3600}) for _ in range(8)]
        assert ok(http.post(f"{endless}/cancel"))["status"] == "cancelled"
        assert {ok(wait.result())["status"] for wait in waits} == {"cancelled"}
    problem(http.post(f"{endless}/pause"), 409)
    ok(http.post(f"/v1/policies/{paused['id']}/act", json={"observation": OBSERVATION}))


def test_a_finished_job_trains_further(http):
    job_id = train(http)["id"]
    path = f"/v1/jobs/{job_id}"
    problem(http.post(f"{path}/cancel"), 409)
    problem(http.post(f"{path}/resume"), 409)
    assert problem(http.post(f"{path}/resume", json={"total_steps": 64}), 422)["field"] == "total_steps"
    assert problem(http.post(f"{path}/resume", json={"total_step": 1024}), 422)["suggestion"] == "total_steps"
    assert ok(http.post(f"{path}/resume", json={"total_steps": 1024}))["total_steps"] == 1024
    assert finish(http, job_id)["steps"] == 1024


def test_deleting_a_job_ends_its_streams_and_its_answers(http, endless):
    job = ok(http.get(endless))
    queries = [f"/v1/policies/{name}/act" for name in (job["id"], job["policy_id"])]
    for path in queries:
        ok(http.post(path, json={"observation": OBSERVATION}))
    with http.stream("GET", f"{endless}/events") as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: status"
        assert http.delete(endless).status_code == 204
        assert list(lines)[-1] == ""  # it ends, and after a whole event
    for path in queries:
        problem(http.post(path, json={"observation": OBSERVATION}), 404)
    for suffix in ("", "/curves", "/events", "/checkpoints"):
        problem(http.get(endless + suffix), 404)
