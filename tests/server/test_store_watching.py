"""Lists, curves and changes, on both databases."""

import math
import random
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgengine.errors import InvalidInput
from pgengine_server.store import changes, curves, job_lists, jobs, levels, tables
from pgengine_server.store.curves import Selection
from tests.server.stored import SPEC

MAIN = "rollout/ep_rew_mean"


@pytest.fixture
def db(shared):
    with shared.db.write() as connection:
        connection.execute(tables.core.jobs.delete())
    return shared.db


def write(db, job, values, name=MAIN):
    with db.write(durable=False) as connection:
        curves.add(db, connection, job.number, 0, [(name, step, 0.0, value) for step, value in values.items()])


def read(db, job, *selection):
    return {point.step: point.value for point in curves.reading(db, job.id, Selection([MAIN], *selection)).points}


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.integers(0, 200), st.none() | st.floats(-9, 9), min_size=1, max_size=60), st.integers(1, 30))
def test_thinning_keeps_the_ends_and_the_extremes(values, most):
    curve = sorted(values.items())
    kept = levels.thin(curve, most)
    assert [point for point in curve if point in kept] == kept
    assert len(kept) <= most
    assert kept[-1] == curve[-1]
    if most >= 4:
        heights = {step: 99 if value is None else value for step, value in curve}
        assert kept[0] == curve[0]
        assert {min(heights.values()), max(heights.values())} <= {heights[step] for step, _ in kept}


def test_any_range_of_a_long_curve_keeps_its_extremes_through_rewinds(db):
    rng, job, truth = random.Random(0), jobs.create(db, SPEC), {}
    for length, kept in [(10_000, 9_000), (10_500, 1_023), (2_000, 0), (9_000, 8_900)]:
        while len(truth) < length:
            new = {3 * n: rng.gauss(0, 1) for n in range(len(truth), len(truth) + rng.choice([1, 100, 1500]))}
            write(db, job, new)
            truth |= new
        with db.write() as connection:
            curves.rewind(connection, job.number, 3 * kept - 1)
        truth = dict(list(truth.items())[:kept])
        assert read(db, job) == truth
        if not kept:
            assert curves.listed(db, job.id) == []
            continue
        assert curves.listed(db, job.id) == [(MAIN, kept, max(truth), truth[max(truth)])]
        sparkline = curves.sparklines(db, [job.id])[job.id]
        assert set(zip(sparkline.steps, sparkline.values, strict=True)) < truth.items()
        for low, high in [(0, levels.LAST_STEP), *(sorted(rng.sample(range(3 * kept), 2)) for _ in range(15))]:
            most, within = rng.choice([4, 10, 100]), {step: v for step, v in truth.items() if low <= step <= high}
            found = read(db, job, most, low, high)
            assert found.items() <= within.items()
            assert min(most, len(within)) // 2 <= len(found) <= most
            assert (min(found), max(found)) == (min(within), max(within))
            assert (min(found.values()), max(found.values())) == (min(within.values()), max(within.values()))


def test_a_thinned_curve_keeps_every_lone_spike_and_reads_little(db, monkeypatch):
    job, spikes = jobs.create(db, SPEC), {777: 50.0, 5_001: -50.0, 9_999: None, 15_000: 20.0, 19_990: 30.0}
    write(db, job, {step: math.sin(step / 500) for step in range(20_000)} | spikes)
    write(db, job, {1: 1.0, 2: 2.0}, "other")
    sizes, thin = [], levels.thin
    monkeypatch.setattr(levels, "thin", lambda curve, most: sizes.append(len(curve)) or thin(curve, most))
    assert spikes.items() < read(db, job, 100).items()
    assert sizes[0] < 1500
    assert [point.step for point in curves.read(db, job.id, max_points=2)] == [0, 1, 2, 19_999]


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_every_sorting_pages_through_ties_and_nulls(db, order):
    rng = random.Random(1)
    for _ in range(12):
        spec = {"total_steps": rng.choice([3, 2**40]), "algorithm": rng.choice(["ppo", "sac", None])}
        job = jobs.create(db, spec | {"environment": rng.choice([None, {"id": "a"}, {"id": "B"}])})
        score = rng.choice([None, 0.1, 0.1, -1e300, 9, 10])
        values = {"name": rng.choice([None, "a", "B", "b"]), "steps": rng.choice([0, 1, 2**35])}
        with db.write(durable=False) as connection:
            row = jobs.find(connection, job.id, lock=True)
            status = rng.choice(["failed", "paused", "succeeded"])
            jobs.move(db, connection, row, status, evaluation=score and {"score": score}, **values)
    keys = {
        "created": lambda job: job.number,
        "finished": lambda job: job.finished_at,
        "name": lambda job: job.name and job.name.lower(),
        "algorithm": lambda job: job.algorithm,
        "environment": lambda job: job.environment and job.environment.lower(),
        "status": lambda job: ["failed", "succeeded", "paused"].index(job.status),
        "score": lambda job: job.evaluation and job.evaluation["score"],
        "steps": lambda job: job.steps,
        "progress": lambda job: job.steps / job.total_steps,
    }
    everything = sorted(job_lists.page(db).data, key=keys["created"], reverse=order == "desc")
    for sort in get_args(job_lists.Sort):
        key, pages = keys[sort], [job_lists.page(db, sort=sort, order=order, limit=2)]
        while cursor := pages[-1].next_cursor:
            pages.append(job_lists.page(db, sort=sort, order=order, limit=2, cursor=cursor))
        known = sorted((job for job in everything if key(job) is not None), key=key, reverse=order == "desc")
        assert [job for page in pages for job in page.data] == known + [job for job in everything if key(job) is None]
    with pytest.raises(InvalidInput, match="cursor"):
        job_lists.page(db, sort="name", order=order, cursor=pages[0].next_cursor)


def test_search_takes_words_as_they_are_in_any_case(db):
    names = ["Élan [fast]", "100% sure", "a_b", "axb", None]
    made = [jobs.create(db, SPEC, name=name) for name in names]
    jobs.cancel(db, made[0].id)
    searches = {"éLAN": [0], "élan [": [0], "É.": [], "é[": [], "%": [1], "A_B": [2], "sure cartpole PPO": [1]}
    for q, expected in (searches | {made[4].id[:12]: [4], made[4].id[4:]: [], "\0\ud800": []}).items():
        assert job_lists.page(db, q=q).data == [jobs.get(db, made[index].id) for index in expected], q
    counts = job_lists.counts(db, ids=[job.id for job in made[:3]])
    assert counts == dict.fromkeys(get_args(jobs.Status), 0) | {"cancelled": 1, "queued": 2}


def test_a_change_that_commits_late_is_not_lost(db):
    slow, quick = jobs.create(db, SPEC), jobs.create(db, SPEC)
    start = changes.now(db)
    with db.write() as connection:
        jobs.move(db, connection, jobs.find(connection, slow.id, lock=True), "paused")
        if not db.is_sqlite:  # which has one writer at a time
            jobs.delete(db, quick.id)
        middle = changes.Moment.parse(str(changes.now(db)), "")
        assert changes.between(db, start, middle) == ([] if db.is_sqlite else [quick.id])
    end = changes.now(db)
    assert changes.between(db, middle, end) == [slow.id]
    assert changes.between(db, end, changes.now(db)) == []


def test_a_reader_too_far_behind_starts_afresh(db, monkeypatch):
    monkeypatch.setattr(changes, "MOST", 3)
    made, moments = [jobs.create(db, SPEC).id for _ in range(6)], []
    for job_id in made:
        moments.append(changes.now(db))
        jobs.delete(db, job_id)
    now = changes.now(db)
    assert [changes.between(db, then, now) for then in moments] == [None] * 3 + [made[3:], made[4:], made[5:]]
    assert changes.between(db, changes.Moment(now.next + 10**9), now) is None
    with db.read() as connection:
        assert len(connection.execute(tables.watching.changes.select().filter_by(deleted=True)).all()) == 4
