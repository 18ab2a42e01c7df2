"""Retention bounds the database, and takes nothing that is a result, deployed or needed to resume."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from pgengine_server.cli import app
from pgengine_server.settings import Settings
from pgengine_server.store import (
    changes,
    checkpoints,
    curves,
    datasets,
    decisions,
    deployments,
    events,
    feeds,
    housekeeping,
    job_lists,
    jobs,
    leases,
    tables,
)
from pgengine_server.store.reports import Progress
from pgengine_server.store.tables.columns import Instant
from pgengine_server.worker.housekeeper import Housekeeper
from tests.server.stored import claim, count, files, lose_worker, progress, started

LIMITS = {"keep_jobs_days": 30, "keep_datasets_days": 30, "keep_decisions_days": 30}
LOGGING = {"reward_wait_seconds": 60, "episode_seconds": 600, "default_reward": 0}
TABLES = tables.metadata.tables


@pytest.fixture
def db(shared):
    with shared.db.write() as connection:
        for table in reversed(tables.metadata.sorted_tables):
            connection.execute(table.delete())
    return shared.db


def age(db, days):
    """Makes all that is there this much older."""
    seconds = days * 86400
    with db.write() as connection:
        connection.execute(TABLES["rewards"].delete())  # they would hold on to the decisions' ids
        for table in TABLES.values():
            for row in connection.execute(table.select()).mappings().all():
                times = [column.name for column in table.c if isinstance(column.type, Instant) and row[column.name]]
                older = {name: row[name] - timedelta(days) for name in times}
                if table.name == "decisions":
                    older = {name: row[name] - seconds for name in ("time", "began", "deadline")}
                    older["id"] = decisions._id_at(older["time"]) + row["id"][7:]
                if older:
                    key = {column.name: row[column.name] for column in table.primary_key}
                    connection.execute(table.update().filter_by(**key).values(older))


def tidy(db, **settings):
    while housekeeping.tidy(db, Settings(**settings)):
        pass


def counts(db):
    return {name: count(db, table) for name, table in TABLES.items()}


def finished(db):
    return started(db).release(progress(100, state=b"state", policy=b"policy"))


def deploy(db, job):
    return deployments.create(db, "shop", {"policy_id": job.policy_id, "logging": LOGGING, "keep_previous": 1})


def decide(db, shop, *episodes):
    new = [decisions.NewDecision(shop, shop.policy_id, episode, b"record") for episode in episodes]
    return decisions.add(db, shop.number, new)


def experiment_of(db, name, *members, ended=True):
    row = {"id": name, "algorithm": "ppo", "seeds": 1, "seed": 0, "job": {}, "described": {}, "status": "any"}
    with db.write() as connection:
        times = {"created_at": datetime.now(UTC), "finished_at": datetime.now(UTC) if ended else None}
        connection.execute(TABLES["experiments"].insert().values(row | times))
        for job in members:
            connection.execute(TABLES["jobs"].update().filter_by(id=job.id).values(experiment_id=name))


def stream(db, job_id, sent):
    """What a reader gets after the event `sent`."""
    while True:
        place = events.Place(job_id, sent)
        batch = events.following(db, [place])[place]
        yield from ((number, kind, json.loads(data)) for number, kind, data in batch.events)
        if batch.final:
            return
        sent = batch.events[-1][0]


def points_after(told):
    points = []
    for _, kind, data in told:
        points = [point for point in points if kind != "rewind" or point[1] <= data["step"]]
        points += [(point["name"], point["step"], point["value"]) for point in data.get("points", ())]
    return sorted(points)


def test_a_stream_is_right_from_any_event_once_its_copies_of_the_curves_are_gone(db, monkeypatch):
    monkeypatch.setattr(events, "BATCH", 3)
    monkeypatch.setattr(events, "_TRIMMED_AT_ONCE", 4)

    def report(lease, step, value):
        lease.record(Progress(step, points=[(name, step, time.time(), value) for name in "cba"]))
        lease.record(Progress(step, points=[("evaluation", step, time.time(), None)]))
        for idle in range(1, 5):
            lease.record(Progress(step + idle))

    lease = started(db)
    report(lease, 10, 0.1)
    lease.record(progress(20, state=b"state", policy=b"policy"))
    report(lease, 30, 0.3)
    lose_worker(db)
    report(lease := claim(db), 30, -0.3)
    job = lease.release(progress(100, state=b"state"))
    whole = list(stream(db, job.id, 0))
    tidy(db)
    assert list(stream(db, job.id, 0)) == whole

    age(db, 1.1)
    tidy(db)
    assert count(db, TABLES["events"]) == len(whole) - 12
    with db.read() as connection:
        assert not any("points" in data for data in connection.scalars(sa.select(TABLES["events"].c.data)))
    curve = sorted((point.name, point.step, point.value) for point in curves.read(db, job.id))
    for sent in range(len(whole)):
        rest = list(stream(db, job.id, sent))
        assert points_after(whole[:sent] + rest) == curve
        assert [each for each in rest if each[1] != "metrics"] == [
            each for each in whole[sent:] if each[1] != "metrics"
        ]


def test_by_default_no_result_goes_however_old(db):
    experiment_of(db, "exp", finished(db))
    decide(db, deploy(db, finished(db)), None, "visit")
    deployments.change(db, "shop", "settings", lambda *_: {"keep_previous": 2})
    datasets.create(db, b"rows", {}, None)
    age(db, 4000)
    before = counts(db)
    tidy(db)
    assert counts(db) == before


def test_age_limits_spare_what_is_deployed_unfinished_or_in_use(db):
    _, previous, serving, loser, member, revived = (finished(db) for _ in range(6))
    experiment_of(db, "deployed", serving, loser)
    experiment_of(db, "running", member, ended=False)
    experiment_of(db, "over", finished(db))
    deploy(db, previous)
    deployments.change(
        db, "shop", "promote", lambda *_: {"policy_id": serving.policy_id, "previous": [previous.policy_id]}
    )
    used, _ = (datasets.create(db, b"rows", {}, None) for _ in range(2))
    jobs.create(db, {"total_steps": 100, "dataset": used.id})
    paused = claim(db).release(progress(50, state=b"half way"), then="pause")
    age(db, 29)
    before = counts(db)
    tidy(db, **LIMITS)
    assert counts(db) == before

    age(db, 2)
    young = finished(db)
    jobs.pause(db, jobs.resume(db, revived.id, 200).id)
    tidy(db, **LIMITS)
    kept = {job.id for job in (previous, serving, member, revived, paused, young)}
    assert {job.id for job in job_lists.page(db).data} == kept
    with db.read() as connection:
        assert set(connection.scalars(sa.select(TABLES["experiments"].c.id))) == {"deployed", "running"}
    assert [each.id for each in datasets.page(db).data] == [used.id]
    assert checkpoints.file(db, checkpoints.resolve(db, "shop").id) == b"policy"
    assert [entry.version for entry in deployments.changes(db, "shop").data] == [2]
    jobs.resume(db, paused.id)
    assert files(claim(db)) == {"state": b"half way", "dataset": b"rows"}


def test_a_job_that_is_resumed_as_it_expires_stays(db):
    job = jobs.resume(db, finished(db).id, 200)
    jobs.delete(db, job.id, only_if=TABLES["jobs"].c.finished_at < db.now())
    assert jobs.get(db, job.id) == job


def test_with_the_limits_on_nothing_is_left_behind(db):
    empty = counts(db)
    lease = started(db)
    lease.offer(b"live", 0, 1000)
    feeds.send(db, lease.job.number, feeds.connect(db, lease.job.number, 1), 1, 1, b"step")
    experiment_of(db, "exp", lease.release(progress(100, state=b"state", policy=b"policy")))
    datasets.create(db, b"rows", {}, None)
    age(db, 31)
    tidy(db, **LIMITS)
    assert counts(db) == empty | {"changes": 1}


def test_old_decisions_go_a_whole_episode_at_a_time(db, monkeypatch):
    monkeypatch.setattr(decisions, "_PAGE", 2)
    shop = deploy(db, finished(db))
    decide(db, shop, "a", None, "b", "a", None, "b", "a")
    age(db, 31)
    fresh = decide(db, shop, "a", None)
    for each in decisions.page(db, shop.number).data:
        decisions.reward(db, shop.number, [decisions.NewReward(each["id"], "", 1)])
    assert housekeeping.tidy(db, Settings(**LIMITS))
    assert [each["episode"] for each in decisions.page(db, shop.number).data] == [None, "a", "b", None, "b"]
    Housekeeper(db, Settings(**LIMITS)).look()
    assert [each["id"] for each in decisions.page(db, shop.number).data] == fresh[::-1]
    assert count(db, TABLES["rewards"]) == 2


def test_simulators_of_a_job_that_is_resumed_much_later_wait_for_its_policy(db):
    lease = started(db)
    number = lease.job.number
    lease.offer(b"live", 0, 1000)
    feeds.send(db, number, feeds.connect(db, number, 1), 1, 1, b"step")
    job = jobs.cancel(db, lease.job.id)
    age(db, 1.1)
    tidy(db)
    assert count(db, TABLES["live_policies"]) == 0
    jobs.resume(db, job.id)
    assert not feeds.states(db, [job.id])[job.id].open
    leases.claim(db, Settings(), "worker").offer(b"again", 0, 1000)
    assert feeds.states(db, [job.id])[job.id].open
    assert (feeds.policy(db, number), feeds.fetch(db, number, 0)) == (b"again", [b"step"])


def test_changes_that_came_with_a_dump_do_not_hide_a_deletion(db, monkeypatch):
    monkeypatch.setattr(changes, "MOST", 1)
    with db.write() as connection:
        foreign = [{"job_id": str(each), "revision": 10**15 + each, "deleted": True} for each in range(3)]
        connection.execute(TABLES["changes"].insert(), foreign)
    job = finished(db)
    tidy(db)
    then = changes.now(db)
    jobs.delete(db, job.id)
    assert changes.between(db, then, changes.now(db)) == [job.id]


def test_storage_shows_what_takes_the_room(db, shared):
    finished(db)
    job = started(db).release(progress(100, state=bytes(range(256)) * 4000, policy=b"policy"))
    shown = json.loads(CliRunner().invoke(app, ["storage", "--json"], env=shared.settings.as_environment()).stdout)
    sizes = {"state_bytes": 1_024_000, "policy_bytes": 6}
    assert shown["largest_jobs"][0] == {"id": job.id, "name": None, "status": "succeeded"} | sizes
    assert shown["bytes"]["policies and trainer states"] > (1_024_000 if db.is_sqlite else 0)  # PostgreSQL compresses
    assert "1.0 MB" in CliRunner().invoke(app, ["storage"], env=shared.settings.as_environment()).stdout
