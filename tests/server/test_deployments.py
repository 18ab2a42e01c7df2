"""Deployments and their logs, through the app in this process, on both databases."""

import base64
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
import sqlalchemy as sa
from starlette.testclient import TestClient

from pgengine.datasets.dataset import Dataset
from pgengine.decisions.rule import uniform
from pgengine.policy import Policy
from pgengine.task import Spaces
from pgengine.trainer import Trainer
from pgengine_server import store
from pgengine_server.api.app import create_app
from pgengine_server.api.services import Services
from pgengine_server.api.serving import targets
from pgengine_server.store import datasets, decisions, deployments, uploads
from tests.engine.probes import quick_spec
from tests.server.calls import ok, problem
from tests.server.harness import deployment

SPACES = {"observation_space": {"type": "box", "shape": [2]}, "action_space": {"type": "discrete", "n": 3, "start": 1}}
SEEN = [0.5, -1.0]


@pytest.fixture(scope="module", params=["embedded", "postgres"])
def services(request, tmp_path_factory):
    with deployment(request.param, tmp_path_factory.mktemp("deployments")) as site:
        store.migrate(site.settings)
        yield (made := Services(site.settings))
        made.close()


@pytest.fixture(scope="module")
def http(services):
    with TestClient(create_app(services), base_url="http://127.0.0.1") as client:
        yield client


@pytest.fixture
def wait(services, monkeypatch):
    """Moves the database's clock on, for good."""
    now = services.db.now

    def move(seconds):
        services.db.moved = vars(services.db).get("moved", 0) + seconds

    monkeypatch.setattr(services.db, "now", lambda plus=0: now(plus + vars(services.db).get("moved", 0)))
    return move


def store_policy(db, policy):
    return uploads.create(db, policy.to_bytes(), policy.info.model_dump(mode="json")).id


def fixed(db, *probabilities, spaces=SPACES, **info):
    """A stored policy with these probabilities everywhere."""
    policy = uniform(Spaces.model_validate(spaces))
    policy.weights.load_state_dict(policy.weights.state_dict() | {"actor.2.bias": np.log(probabilities)})
    return store_policy(db, policy.frozen(**info))


def deploy(http, name, **fields):
    return ok(http.post("/v1/deployments", json={"name": name, **fields}), 201)


def act(http, name, **query):
    return ok(
        http.post(f"/v1/policies/{name}/act", json=query if "observations" in query else {"observation": SEEN} | query)
    )


def call(http, name, what, status=200, **body):
    response = http.request(
        {"trial": "PUT", "": "PATCH"}.get(what, "POST"), f"/v1/deployments/{name}/{what}".rstrip("/"), json=body
    )
    return (ok if status < 400 else problem)(response, status)


def dataset_of(http, db, name, **options):
    return Dataset.from_bytes(datasets.file(db, call(http, name, "datasets", 201, **options)["id"]))


def test_promotions_and_rollbacks_move_the_traffic_and_the_pins(http, services):
    first, second, third = (fixed(services.db, 1, 2, weight) for weight in (11, 12, 13))
    deploy(http, "moves", policy=first, keep_previous=1)
    assert call(http, "moves", "promote", policy=second, note="better")["previous"] == [first]
    assert act(http, "moves")["policy_id"] == ok(http.get("/v1/policies/moves"))["id"] == second
    assert http.get("/v1/policies/moves/file").content == http.get(f"/v1/policies/{second}/file").content
    assert call(http, "moves", "promote", policy=second)["version"] == 2
    with pytest.raises(store.Conflict, match="deployment 'moves'"):
        uploads.delete(services.db, first)
    call(http, "moves", "promote", policy=third)
    uploads.delete(services.db, first)
    call(http, "moves", "rollback", 409, expected_version=2)
    assert call(http, "moves", "rollback", expected_version=3)["policy_id"] == act(http, "moves")["policy_id"] == second
    call(http, "moves", "rollback", 409)
    uploads.delete(services.db, third)
    newest = ok(http.get("/v1/deployments/moves/history?limit=3"))
    assert [(each["change"], each["note"]) for each in newest["data"]] == [
        ("rollback", None),
        ("promote", None),
        ("promote", "better"),
    ]
    assert ok(http.get(f"/v1/deployments/moves/history?cursor={newest['next_cursor']}"))["data"][0]["version"] == 1
    assert http.delete("/v1/deployments/moves").status_code == 204
    problem(http.post("/v1/policies/moves/act", json={"observation": SEEN}), 404)
    uploads.delete(services.db, second)


def test_concurrent_promotions_form_one_history(http, services):
    policies = [fixed(services.db, 1, 3, 1 + weight) for weight in range(7)]
    deploy(http, "race", policy=policies[0], keep_previous=10)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda policy: call(http, "race", "promote", policy=policy), policies[1:]))
        guarded = pool.map(lambda _: http.post("/v1/deployments/race/rollback", json={"expected_version": 7}), range(6))
        assert sorted(response.status_code for response in guarded) == [200, *[409] * 5]
    order = [each["policy_id"] for each in ok(http.get("/v1/deployments/race/history"))["data"]]
    assert sorted(order[1:]) == sorted(policies)
    now = ok(http.get("/v1/deployments/race"))
    assert [now["policy_id"], *now["previous"]] == order[2:]


def test_a_policy_that_would_fail_todays_queries_needs_saying_so(http, services):
    other = fixed(services.db, 1, 1, spaces=SPACES | {"action_space": {"type": "discrete", "n": 2}})
    deploy(http, "plain", policy=fixed(services.db, 1, 1, 2))
    assert "action space" in call(http, "plain", "promote", 422, policy=other)["detail"]
    assert "action space" in call(http, "plain", "trial", 422, policy=other, share=0.5)["detail"]
    assert call(http, "plain", "promote", policy=other, allow_other_spaces=True)["action_space"]["n"] == 2
    call(http, "plain", "rollback", 422)
    assert call(http, "plain", "rollback", allow_other_spaces=True)["action_space"]["n"] == 3


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        *(({"name": name}, "name") for name in ("job_a", "ckpt_a", "a/b", "..", "", "a\n", "é", "a" * 64)),
        ({"policy": "ckpt_none"}, "policy"),
        ({"action_space": None}, "action_space"),
        ({"action_space": {"type": "box", "shape": [1]}}, "action_space"),
        ({"action_space": {"type": "multi_binary", "shape": [200]}}, "action_space"),
        ({"observation_space": {"type": "discrete", "n": 10**7}}, "observation_space"),
        ({"logging": {"exploration": 0}}, "logging.exploration"),
        ({"logging": {"wait": 1}}, "logging.wait"),
    ],
)
def test_a_bad_deployment_is_refused_by_field(http, fields, field):
    assert problem(http.post("/v1/deployments", json={"name": "bad", **SPACES, **fields}), 422)["field"] == field


def test_a_trial_gets_its_share_and_a_seed_repeats_the_choice(http, services):
    main, tried = fixed(services.db, 1, 5, 1), fixed(services.db, 1, 5, 2)
    deploy(http, "split", policy=main)
    call(http, "split", "trial", policy=tried, share=0.25)
    target = http.portal.call(services.targets.get, "split")
    assert np.mean([target.pick().id == tried for _ in range(20_000)]) == pytest.approx(0.25, abs=0.02)
    chosen = [act(http, "split", seed=seed)["policy_id"] for seed in range(12)]
    assert chosen == [target.pick(seed).id for seed in range(12)]
    assert set(chosen) == {main, tried}
    assert ok(http.delete("/v1/deployments/split/trial"))["trial"] is None
    uploads.delete(services.db, tried)


def test_an_episode_stays_with_the_policy_that_holds_its_memory(http, services):
    def stacking(frames):
        return store_policy(services.db, Trainer(quick_spec("CartPole-v1", "ppo", n_stack=frames)).snapshot())

    two, three, none, rows = stacking(2), stacking(3), stacking(1), [[0.1, 0, 0, 0], [0, 0.2, 0, 0]]
    deploy(http, "memory", policy=two)
    call(http, "memory", "trial", policy=three, share=0.5)
    starts = {
        each["policy_id"]: each["state"]
        for each in (act(http, "memory", observation=rows[0], seed=s) for s in range(8))
    }
    mixed = act(http, "memory", observations=[rows[1]] * 3, state=[starts[three], starts[two], starts[three]])
    assert mixed["policy_ids"] == [three, two, three]
    for row, policy in enumerate(mixed["policy_ids"]):
        alone = act(http, policy, observation=rows[1], state=act(http, policy, observation=rows[0])["state"])
        assert mixed["probabilities"][row] == pytest.approx(alone["probabilities"], abs=1e-7)
        assert base64.b64decode(mixed["state"][row])[8:] == base64.b64decode(alone["state"])
    for policy in (three, none):
        call(http, "memory", "promote", policy=policy)
        afresh = act(http, "memory", observation=rows[1], state=starts[two])
        assert afresh["probabilities"] == act(http, policy, observation=rows[1])["probabilities"]
    problem(http.post("/v1/policies/memory/act", json={"observation": rows[0], "state": "?"}), 422)
    assert (
        "memory"
        in problem(http.post("/v1/deployments", json={"name": "no", "policy": two, "logging": {}}), 422)["detail"]
    )


def test_the_propensity_is_that_of_the_whole_rule_and_is_logged(http, services, wait):
    main, tried = fixed(services.db, 0.7, 0.2, 0.1), fixed(services.db, 0.1, 0.1, 0.8)
    deploy(http, "rule", policy=main, logging={"exploration": 0.2})
    call(http, "rule", "trial", policy=tried, share=0.25)
    expected = 0.8 * (0.75 * np.array([7, 0, 1]) / 8 + 0.25 * np.array([1, 0, 8]) / 9) + 0.2 * np.array([0.5, 0, 0.5])
    answer = act(http, "rule", observations=[SEEN] * 3000, action_mask=[[1, 0, 1]] * 3000)
    options = np.array(answer["actions"]) - 1
    assert answer["propensities"] == pytest.approx(expected[options], rel=1e-6)
    assert np.bincount(options) / 3000 == pytest.approx(expected, abs=0.05)
    assert answer["policy_ids"].count(tried) / 3000 == pytest.approx(0.25, abs=0.05)
    greedy = act(http, "rule", deterministic=True)
    assert greedy["probabilities"] == pytest.approx(np.array([0.6, 0, 0.2]) + 0.2 / 3)
    shown = ok(http.get(f"/v1/deployments/rule/decisions/{greedy['decision_id']}"))
    assert (shown["observation"], shown["action_mask"], shown["reward"]) == (SEEN, None, None)
    assert all(shown[field] == greedy[field] for field in ("action", "propensity", "policy_id"))
    for field, wrong in (("seed", 1), ("episode", 5), ("episode", ""), ("episode", ["a", "b"]), ("state", 5)):
        assert (
            problem(http.post("/v1/policies/rule/act", json={"observation": SEEN, field: wrong}), 422)["field"] == field
        )

    wait(601)
    dataset = dataset_of(http, services.db, "rule")
    assert dataset.actions[:, 0].tolist() == [*answer["actions"], greedy["action"]]
    assert dataset.extras["propensity"].tolist() == [*answer["propensities"], greedy["propensity"]]
    assert dataset.extras["mask_1"].tolist() == [0] * 3000 + [1]


def test_rewards_count_once_and_only_settled_decisions_make_data(http, services, wait):
    deploy(http, "pay", **SPACES, logging={"reward_wait_seconds": 100, "default_reward": -1})
    early, twice, late, never = act(http, "pay", observations=[SEEN] * 4)["decision_ids"]
    batch = [
        (twice, 2, ""),
        (early, 1, ""),
        (twice, 3, "sale"),
        (twice, 2, ""),
        (early, 9, ""),
        ("dec_" + "0" * 28, 1, ""),
        ("?", 1, ""),
    ]
    rewards = [{"decision_id": id_, "reward": reward, "key": key} for id_, reward, key in batch]
    statuses = ["counted"] * 4 + ["conflict", "unknown", "unknown"]
    assert call(http, "pay", "rewards", rewards=rewards) == {"statuses": statuses}
    call(http, "pay", "rewards", 409, decision_id=early, reward=2)
    call(http, "pay", "rewards", 404, decision_id="dec_1", reward=2)
    assert call(http, "pay", "rewards", 422, decision_id=early)["field"] == "reward"
    call(http, "pay", "datasets", 409)

    wait(101)
    waiting = act(http, "pay")["decision_id"]
    assert call(http, "pay", "rewards", decision_id=waiting, reward=50) == {"status": "counted"}
    assert call(http, "pay", "rewards", decision_id=late, reward=7) == {"status": "late"}
    assert call(http, "pay", "rewards", rewards=rewards) == {"statuses": statuses}
    assert dataset_of(http, services.db, "pay").extras["reward"].tolist() == [1, 5, -1, -1]
    assert dataset_of(http, services.db, "pay", late_rewards=True).extras["reward"].tolist() == [1, 5, 7, -1]
    summary = ok(http.get("/v1/deployments/pay/summary"))
    assert [summary[name] for name in ("decisions", "settled", "rewarded", "late", "mean_reward")] == [5, 4, 2, 1, 1]
    assert [(point["decisions"], point["mean_reward"]) for point in summary["curve"]] == [(4, 1), (1, None)]
    first = ok(http.get("/v1/deployments/pay/decisions?limit=2"))
    rest = ok(http.get(f"/v1/deployments/pay/decisions?cursor={first['next_cursor']}"))
    listed = [(each["id"], each["reward"]) for each in first["data"] + rest["data"]]
    assert listed == [(waiting, 50), (never, -1), (late, -1), (twice, 5), (early, 1)]

    problem(http.delete("/v1/deployments/pay"), 409)
    assert http.delete("/v1/deployments/pay/decisions?before=9999-01-01T00:00:00Z").status_code == 204
    assert [each["id"] for each in ok(http.get("/v1/deployments/pay/decisions"))["data"]] == [waiting]
    assert http.delete("/v1/deployments/pay?discard_log=true").status_code == 204


def test_an_episode_settles_whole_and_its_key_then_starts_another(http, services, wait):
    deploy(http, "chain", **SPACES, logging={"reward_wait_seconds": 100, "episode_seconds": 1000})

    def step(number, episode):
        return act(http, "chain", observation=[number, 0], episode=episode)["decision_id"]

    def episodes(**options):
        dataset = dataset_of(http, services.db, "chain", **options)
        return [
            dataset.observations[dataset.extras["episode"] == each, 0].tolist()
            for each in np.unique(dataset.extras["episode"])
        ]

    opening = step(1, "a")
    wait(500)
    act(http, "chain", observations=[[2, 0], [3, 0], [4, 0], [5, 0]], episode=["b", "a", None, "b"])
    wait(400)
    step(6, "a")
    assert call(http, "chain", "rewards", decision_id=opening, reward=1) == {"status": "counted"}
    assert episodes() == [[4]]
    wait(201)
    step(7, "a")
    assert episodes() == [[1, 3, 6], [4]]
    wait(2000)
    assert episodes() == [[1, 3, 6], [2, 5], [4], [7]]
    began = deployments.get(services.db, "chain").created_at + timedelta(seconds=250)
    assert episodes(since=began.isoformat()) == [[2, 5], [4], [7]]
    assert episodes(until=began.isoformat()) == [[1, 3, 6]]


def test_logging_and_rewarding_read_no_more_of_a_long_log_than_of_a_short_one(http, services):
    if not services.db.is_sqlite:
        pytest.skip("counts the steps of SQLite's virtual machine")
    deploy(http, "long", **SPACES)
    steps = []

    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 1)

    def work():
        steps.clear()
        sa.event.listen(services.db.engine, "checkout", count)
        for _ in range(2):
            ids = act(http, "long", observations=[SEEN] * 40, episode=[f"key {row}" for row in range(40)])[
                "decision_ids"
            ]
            call(http, "long", "rewards", rewards=[{"decision_id": each, "reward": 1} for each in ids])
        sa.event.remove(services.db.engine, "checkout", count)
        services.db.engine.dispose()
        return len(steps)

    short = work()
    ids = act(http, "long", observations=[SEEN] * 3000, episode="another")["decision_ids"]
    call(http, "long", "rewards", rewards=[{"decision_id": each, "reward": 1} for each in ids])
    assert work() < 1.25 * short


def test_a_reward_that_counts_is_in_every_dataset_of_its_decision(http, services, wait, monkeypatch):
    """The reward reads the clock in time, and is slow to commit."""
    deploy(http, "slow", **SPACES)
    decision, clock, read = act(http, "slow")["decision_id"], decisions._clock, threading.Event()

    def dawdle(*arguments, shared):
        now = clock(*arguments, shared=shared)
        if shared:
            read.set()
            time.sleep(0.3)
        return now

    monkeypatch.setattr(decisions, "_clock", dawdle)
    with ThreadPoolExecutor() as pool:
        status = pool.submit(call, http, "slow", "rewards", decision_id=decision, reward=4)
        read.wait()
        wait(601)
        assert dataset_of(http, services.db, "slow").extras["reward"].tolist() == [4]
        assert status.result() == {"status": "counted"}


def test_decisions_in_earlier_spaces_stay_out_of_a_dataset(http, services, wait):
    deploy(http, "grown", **SPACES)
    act(http, "grown")
    wider = fixed(services.db, 1, 1, 1, spaces=SPACES | {"observation_space": {"type": "box", "shape": [3]}})
    call(http, "grown", "promote", policy=wider, allow_other_spaces=True)
    act(http, "grown", observation=[1, 2, 3])
    wait(601)
    assert dataset_of(http, services.db, "grown").observations.tolist() == [[1, 2, 3]]
    assert [each["observation"] for each in ok(http.get("/v1/deployments/grown/decisions"))["data"]] == [
        [1, 2, 3],
        None,
    ]


def test_without_the_database_only_logging_stops(http, services, monkeypatch):
    deploy(http, "up", policy=(policy := fixed(services.db, 2, 1, 1)))
    deploy(http, "logs", **SPACES)
    act(http, "up"), act(http, "logs")

    def away():
        raise store.Unavailable("the database is unavailable")

    monkeypatch.setattr(services.db, "read", away)
    services.targets.forget()
    assert act(http, "up")["policy_id"] == policy
    problem(http.post("/v1/policies/logs/act", json={"observation": SEEN}), 503)

    back, reads = threading.Event(), []
    monkeypatch.setattr(targets.deployments, "target", lambda *_: reads.append(1) or (back.wait() and away()))
    monkeypatch.setattr(targets, "_PATIENCE_SECONDS", 0.05)
    for _ in range(3):  # and if it hangs, one thread waits for it
        services.targets.forget()
        assert act(http, "up")["policy_id"] == policy
    back.set()
    assert len(reads) == 1


def test_settings_change_only_what_they_name(http):
    deploy(http, "tuned", **SPACES, logging={"exploration": 0.3})
    logging = call(http, "tuned", "", logging={"default_reward": 2})["logging"]
    assert (logging["exploration"], logging["default_reward"]) == (0.3, 2)
    assert call(http, "tuned", "", keep_previous=0)["logging"] == logging
    call(http, "tuned", "", logging=None)
    assert "decision_id" not in act(http, "tuned", episode="unused")
    assert Policy.from_bytes(http.get("/v1/policies/tuned/file").content).act(SEEN) in (1, 2, 3)


def test_a_refused_name_leaves_no_policy_behind(http):
    deploy(http, "taken", **SPACES)
    before, other = ok(http.get("/v1/policies")), SPACES | {"action_space": {"type": "discrete", "n": 11}}
    problem(http.post("/v1/deployments", json={"name": "taken", **other}), 409)
    assert ok(http.get("/v1/policies")) == before
