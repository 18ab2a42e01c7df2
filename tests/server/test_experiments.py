"""Experiments on both databases, with the test in the place of the workers."""

import math

import numpy as np
import pytest
from fastapi.testclient import TestClient

from pgengine import search
from pgengine_server.advancing import advance
from pgengine_server.api.app import create_app
from pgengine_server.api.services import Services
from pgengine_server.store import blobs, experiments, jobs, leases, retention, trials
from pgengine_server.store.reports import Failure, NewCheckpoint, Progress
from tests.server.calls import ok, problem
from tests.server.harness import deployment, together
from tests.server.stored import files

JOB = {"environment": "CartPole-v1", "algorithm": "ppo", "total_steps": 1000}
RATE = {"learning_rate": {"type": "float", "low": 1e-5, "high": 1e-1, "log": True}}


class Lab:
    def __init__(self, http, services):
        self.http, self.db, self.services = http, services.db, services

    def submit(self, **request):
        return ok(self.http.post("/v1/experiments", json={"job": JOB, "seed": 0} | request), 201)["id"]

    def show(self, experiment_id):
        return ok(self.http.get(f"/v1/experiments/{experiment_id}"))

    def advance(self, experiment_id, **options):
        return advance(self.db, self.services.wakeups, experiment_id, **options)

    def claim(self):
        return leases.claim(self.db, self.services.settings, "worker")

    def play(self, experiment_id, score):
        """Each job gets the score that its spec stands for, or diverges."""
        while lease := self.claim():
            if (value := score(lease.job.spec)) is None:
                lease.fail(Failure("diverged", "the loss became NaN", retry=False))
            else:
                lease.release(reached(1000, value))
            self.advance(experiment_id)
        return self.show(experiment_id)


def reached(step, score):
    result = {"metric": "return", "score": score, "episodes": 1, "deterministic": True}
    details = {"info": {}} | dict.fromkeys(("evaluation", "greedy", "sampled", "confirmed"), result)
    return Progress(step, checkpoints=[NewCheckpoint(step, details, "digest", [b"policy"])], state=[b"state"])


@pytest.fixture(scope="module", params=["embedded", "postgres"])
def shared(request, tmp_path_factory):
    with deployment(request.param, tmp_path_factory.mktemp("experiments")) as site:
        assert site.db
        services = Services(site.settings)
        with TestClient(create_app(services), base_url="http://localhost") as http:
            yield Lab(http, services)
        services.close()


@pytest.fixture
def lab(shared):
    yield shared
    for experiment_id in experiments.running(shared.db):
        experiments.cancel(shared.db, experiment_id)


def test_seeds_are_ordinary_jobs(lab):
    experiment_id = lab.submit(seeds=6, seed=10, name="six")
    made = [jobs.get(lab.db, trial["job_id"]) for trial in lab.show(experiment_id)["trials"]]
    assert [(job.spec["seed"], job.name, job.experiment_id) for job in made] == [
        (10 + number, f"six #{number}", experiment_id) for number in range(6)
    ]
    shown = lab.play(experiment_id, lambda spec: None if spec["seed"] == 15 else spec["seed"])
    assert (shown["status"], shown["progress"]) == ("succeeded", {"planned": 6, "ended": 6})
    assert (shown["result"]["iqm"], shown["result"]["runs"], shown["result"]["left_out"]) == (12, 5, 1)
    assert "leaves out 1 of 6" in shown["result"]["note"]
    jobs.resume(lab.db, made[0].id, 2000)
    jobs.delete(lab.db, made[0].id)
    assert lab.show(experiment_id)["result"] == shown["result"]


def test_the_result_of_a_search_is_its_winner_on_fresh_seeds(lab):
    experiment_id = lab.submit(search={"space": RATE, "trials": 4}, seeds=2)
    shown = lab.play(experiment_id, lambda spec: {0: 5, 1: None, 2: 900, 3: 7}.get(spec["seed"], 50))
    assert [trial["status"] for trial in shown["trials"]] == ["succeeded", "failed", *["succeeded"] * 4]
    best = shown["trials"][2]["hyperparameters"]
    assert shown["winner"] == {"trial": 2, "hyperparameters": best, "search_score": 900}
    assert (shown["status"], shown["result"]["scores"]) == ("succeeded", [50, 50])
    specs = [jobs.get(lab.db, trial["job_id"]).spec for trial in shown["trials"][4:]]
    assert [(spec["seed"], spec["hyperparameters"]["learning_rate"]) for spec in specs] == [
        (seed, best["learning_rate"]) for seed in (4, 5)
    ]


def test_a_seed_repeats_a_search(lab):
    def searched():
        experiment_id = lab.submit(search={"space": RATE, "trials": 12, "parallel": 1, "pruner": "none"}, seeds=1)
        shown = lab.play(experiment_id, lambda spec: spec["hyperparameters"]["learning_rate"])
        return [trial["score"] for trial in shown["trials"][:12]]

    assert len(set(first := searched())) == 12
    assert searched() == first


def test_an_invalid_combination_fails_only_its_trial(lab):
    space = {"n_steps": {"type": "choice", "values": [64, 10**9]}}
    shown = lab.play(lab.submit(search={"space": space, "trials": 8}, seeds=1), lambda spec: 1)
    failed = [trial for trial in shown["trials"] if trial["status"] == "failed"]
    assert failed
    assert all(trial["job_id"] is None and "too large" in trial["reason"] for trial in failed)
    assert (shown["status"], shown["winner"]["hyperparameters"]) == ("succeeded", {"n_steps": 64})


@pytest.mark.parametrize("request_", [{"seeds": 2}, {"search": {"space": RATE, "trials": 2}}])
def test_it_fails_with_the_cause_if_nothing_succeeds(lab, request_):
    shown = lab.play(lab.submit(**request_), lambda spec: None)
    assert (shown["status"], shown["result"], shown["winner"]) == ("failed", None, None)
    assert "the loss became NaN" in shown["error"]


def test_a_trial_that_falls_behind_is_pruned(lab):
    experiment_id = lab.submit(search={"space": RATE, "trials": 7, "parallel": 2}, seeds=1)
    for score in range(5):
        lease = lab.claim()
        lease.record(reached(300, 10 + score))
        lease.release(reached(1000, 100))
        lab.advance(experiment_id)
    behind, ahead = lab.claim(), lab.claim()
    behind.record(reached(200, 0))
    lab.advance(experiment_id)
    assert jobs.get(lab.db, behind.job.id).status == "running"
    behind.record(reached(300, 11.9))
    ahead.record(reached(300, 12))
    lab.advance(experiment_id)
    assert [(trial["status"], trial["score"]) for trial in lab.show(experiment_id)["trials"][5:]] == [
        ("pruned", 11.9),
        ("running", None),
    ]
    assert jobs.get(lab.db, behind.job.id).status_reason.startswith("pruned")


def test_workers_that_advance_together_make_each_trial_once(lab):
    experiment_id = lab.submit(search={"space": RATE, "trials": 5, "parallel": 2}, seeds=3)
    ran = []
    while held := list(iter(lab.claim, None)):
        ran.append(len(held))
        for lease in held:
            lease.release(reached(1000, 1))
        together(lambda: lab.advance(experiment_id))
    shown = lab.show(experiment_id)
    assert (ran, shown["status"]) == ([2, 2, 1, 3], "succeeded")
    assert [trial["seed"] for trial in shown["trials"]] == list(range(8))


def test_a_worker_that_dies_while_it_advances_loses_nothing(lab, monkeypatch):
    experiment_id = lab.submit(search={"space": RATE, "trials": 1}, seeds=3)
    lab.claim().release(reached(1000, 1))
    add = trials.add

    def die_in_the_second(db, connection, experiment_id, number, *rest):
        added = add(db, connection, experiment_id, number, *rest)
        if number == 2:
            raise KeyboardInterrupt
        return added

    with monkeypatch.context() as patch:
        patch.setattr(trials, "add", die_in_the_second)
        with pytest.raises(KeyboardInterrupt):
            lab.advance(experiment_id)
    assert lab.advance(experiment_id) == 2
    assert [lease.job.spec["seed"] for lease in iter(lab.claim, None)] == [1, 2, 3]


def test_a_search_takes_up_idle_trainers_and_no_more(lab):
    experiment_id = lab.submit(search={"space": RATE})
    assert lab.advance(experiment_id, idle=True) == 0
    assert lab.claim()
    assert [lab.advance(experiment_id, idle=idle) for idle in (False, True, True)] == [0, 1, 0]
    for _ in range(5):
        if lease := lab.claim():
            lease.release(None, "its scorer is away", "pause")
        lab.advance(experiment_id, idle=True)
    assert [trial["status"] for trial in lab.show(experiment_id)["trials"]] == ["running", *["paused"] * 3]


def test_cancel_and_delete(lab):
    experiment_id = lab.submit(seeds=3)
    path, done = f"/v1/experiments/{experiment_id}", lab.claim().release(reached(1000, 1))
    assert lab.claim()
    shown = ok(lab.http.post(f"{path}/cancel"))
    assert [trial["status"] for trial in shown["trials"]] == ["succeeded", "cancelled", "cancelled"]
    assert ok(lab.http.post(f"{path}/cancel")) == ok(lab.http.get(path, params={"wait": 100})) == shown
    assert (shown["status"], lab.advance(experiment_id), lab.claim()) == ("cancelled", 0, None)
    with lab.db.write() as connection:
        retention.pin(connection, done.policy_id, "a deployment")
    assert "a deployment" in problem(lab.http.delete(path), 409)["detail"]
    assert lab.show(experiment_id) == shown
    with lab.db.write() as connection:
        retention.unpin(connection, "a deployment")
    assert lab.http.delete(path).status_code == 204
    for gone in (path, f"/v1/jobs/{done.id}"):
        problem(lab.http.get(gone), 404)
    problem(lab.http.delete(path), 404)


def test_a_deletion_that_is_cut_off_can_be_repeated_and_spares_a_job_that_starts_from_it(lab, monkeypatch):
    experiment_id = lab.submit(seeds=1)
    source = lab.claim().release(reached(1000, 1)).policy_id
    jobs.create(lab.db, {"total_steps": 1, "init_from": source}, policy=source)
    copy = blobs.copy

    def copy_and_die(*arguments):
        copy(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(blobs, "copy", copy_and_die)
        with pytest.raises(KeyboardInterrupt):
            experiments.delete(lab.db, experiment_id)
    experiments.delete(lab.db, experiment_id)
    assert files(lab.claim()) == {"policy": b"policy"}


def test_one_key_makes_one_experiment(lab):
    def post(seeds=2):
        return lab.http.post("/v1/experiments", json={"job": JOB, "seeds": seeds}, headers={"Idempotency-Key": "k"})

    assert len({ok(response, 201)["id"] for response in together(post)}) == 1
    assert len(list(iter(lab.claim, None))) == 2
    problem(post(3), 409)


def test_lists_page(lab):
    made = [lab.submit(seeds=1) for _ in range(2)]
    first = ok(lab.http.get("/v1/experiments", params={"limit": 1}))
    second = ok(lab.http.get("/v1/experiments", params={"limit": 1, "cursor": first["next_cursor"]}))
    assert [(each["id"], each["trials"]) for each in second["data"] + first["data"]] == [(each, None) for each in made]


def test_comparisons(lab):
    low = lab.play(lab.submit(), lambda spec: spec["seed"])
    high = lab.play(lab.submit(), lambda spec: 100 + spec["seed"])
    low_jobs = [trial["job_id"] for trial in low["trials"]]

    def compare(a, b):
        return lab.http.get("/v1/comparison", params={"a": a, "b": b})

    found = ok(compare(high["id"], low_jobs))
    assert (found["verdict"], found["difference"], found["b"]) == ("a_better", 100, low["result"])
    assert ok(compare([low["id"], *low_jobs], low["id"]))["a"]["runs"] == 5
    assert ok(compare([low_jobs[0]] * 5, high["id"]))["verdict"] == "too_few_runs"
    assert problem(compare("exp_none", low["id"]), 422)["field"] == "a"
    assert problem(compare(low["id"], lab.submit()), 422)["field"] == "b"


def searching(**space):
    return {"search": {"space": space}}


def between(kind, low, high, **more):
    return {"type": kind, "low": low, "high": high} | more


REFUSED = [
    ("job.hyperparameters.gama", {"job": JOB | {"hyperparameters": {"gama": 1}}}),
    ("job.environment.id", {"job": JOB | {"environment": "CartPol-v1"}}),
    ("job.algorithm", {"job": JOB | {"algorithm": "td3"}, **searching(**RATE)}),
    ("job.seed", {"job": JOB | {"seed": 1}}),
    ("job.kind", {"job": {"kind": "record"}}),
    ("job.init_from", {"job": JOB | {"init_from": "ckpt_none"}}),
    ("job.dataset", {"job": JOB | {"algorithm": "mle", "dataset": "data_none"}}),
    ("seeds", {"seeds": 101}),
    ("search.trials", {"search": {"space": RATE, "trials": 501}}),
    ("search.space", searching()),
    ("search.space.gama", searching(gama=between("float", 0, 1))),
    ("search.space.gamma", searching(gamma=[0.9, 0.99])),
    ("search.space.gamma", searching(gamma=between("float", 1, 0))),
    ("search.space.gamma", searching(gamma=between("float", 0, 5e-324))),
    ("search.space.gamma", searching(gamma=between("float", 0, 1, log=True))),
    ("search.space.gamma.high", searching(gamma=between("float", 0.9, 1.1))),
    ("search.space.n_epochs.type", searching(n_epochs=between("float", 1, 10))),
    ("search.space.net_arch.values.1", searching(net_arch={"type": "choice", "values": [[8], [0]]})),
    ("search.space.n_steps", searching(n_steps=between("int", 10**8, 10**9))),
    ("search.space.learning_rate", {"job": JOB | {"hyperparameters": {"learning_rate": 1}}, **searching(**RATE)}),
    (
        "search.space.gamma",
        {
            "job": JOB | {"algorithm": "reinforce", "hyperparameters": {"objective": "start_value"}},
            **searching(gamma=between("float", 0.5, 0.9)),
        },
    ),
]


@pytest.mark.parametrize(("field", "request_"), REFUSED)
def test_what_cannot_work_is_refused(lab, field, request_):
    assert problem(lab.http.post("/v1/experiments", json={"job": JOB} | request_), 422)["field"] == field
    assert not experiments.running(lab.db)


def test_a_curve_is_the_best_so_far_at_each_tenth():
    assert search.curve([(0, 1), (15, 3), (18, 4), (42, 2)], 100) == [3, 4, 4, 4]
    assert search.curve([(250, 7)], 100) == [7] * 10


def test_the_sampler_learns_from_the_rebuilt_study():
    """Rates above 0.001 diverge, and the best is 0.0001. At random, half would fail and a quarter be near."""
    plan, past = search.Search.model_validate({"space": RATE}), []
    for seed in range(50):
        drawn = search.sample(plan, past, seed)
        miss = math.log10(drawn["learning_rate"]) + 4
        past.append(search.Past("failed" if miss > 1 else "succeeded", drawn, -abs(miss), ()))
    assert np.mean([trial.score > -0.5 for trial in past[20:]]) > 0.5


def test_of_trials_that_stop_at_their_target_the_quickest_wins_and_a_stand_in_score_never_does(lab):
    experiment_id = lab.submit(search={"space": RATE, "trials": 3, "pruner": "none", "sampler": "random"})
    for step, score, episodes in ((900, -200, 1), (200, -200, 1), (1000, -1, 0)):
        lab.advance(experiment_id, idle=True)
        progress = reached(step, score)
        progress.reached = True
        if not episodes:
            progress.checkpoints[0].details["evaluation"] |= {"metric": "reward_per_step", "episodes": 0}
        progress.checkpoints.insert(0, reached(100, -900).checkpoints[0])
        lab.claim().release(progress)
    assert trials.winner(trials.of(lab.db, [experiment_id])[experiment_id][:3]).number == 1
