"""The store's rules, on both databases."""

import contextlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from pgengine.errors import InvalidInput
from pgengine_server.settings import Settings
from pgengine_server.store import (
    Conflict,
    NotFound,
    blobs,
    checkpoints,
    curves,
    datasets,
    events,
    feeds,
    job_lists,
    jobs,
    leases,
    queries,
    retention,
    tables,
)
from pgengine_server.store.errors import Fenced
from pgengine_server.store.idempotency import Idempotency
from pgengine_server.store.reports import Failure, Progress
from pgengine_server.store.wakeups import Wakeups
from tests.server.harness import together, wait_for
from tests.server.stored import SPEC, claim, count, files, lose_worker, progress, started


@pytest.fixture
def db(shared):
    with shared.db.write() as connection:
        connection.execute(tables.core.pins.delete())
        connection.execute(tables.core.jobs.delete())
    return shared.db


def test_one_key_makes_one_job(db):
    made = together(lambda: jobs.create(db, SPEC, idempotency=Idempotency("key", "a")).id)
    assert len(set(made)) == count(db, tables.core.jobs) == 1
    with pytest.raises(Conflict):
        jobs.create(db, SPEC, idempotency=Idempotency("key", "b"))


def test_each_job_is_claimed_once(db):
    made = [jobs.create(db, SPEC).id for _ in range(5)]
    assert sorted(lease.job.id for lease in together(lambda: claim(db)) if lease) == sorted(made)


def test_pages_hold_each_match_once(db):
    made = [jobs.create(db, SPEC | {"algorithm": name}).id for name in ["ppo", "sac"] * 3]
    jobs.cancel(db, made[0])
    first = job_lists.page(db, limit=2, algorithm="ppo")
    second = job_lists.page(db, limit=2, algorithm="ppo", cursor=first.next_cursor)
    assert ([job.id for job in first.data + second.data], second.next_cursor) == (made[4::-2], None)
    assert [job.id for job in job_lists.page(db, status=["cancelled"], environment="CartPole-v1").data] == made[:1]
    with pytest.raises(InvalidInput, match="cursor"):
        job_lists.page(db, cursor="9" * 30)


def test_text_that_no_database_takes_finds_nothing(db):
    assert job_lists.page(db, environment="\0\ud800").data == []
    with pytest.raises(NotFound):
        checkpoints.resolve(db, "job_\0\ud800")


@pytest.mark.parametrize("loss", ["expired", "cancelled", "deleted"])
def test_every_write_of_a_former_holder_is_refused(db, loss):
    lease = started(db, lease_seconds=0.001)
    if loss == "expired":
        wait_for(lambda: leases.recover(db, Settings()))
        assert claim(db).token > lease.token
        assert leases.recover(db, Settings()) == []
    else:
        (jobs.cancel if loss == "cancelled" else jobs.delete)(db, lease.job.id)
    before = events.after(db, lease.job.id)
    for write in (lease.record, lease.release, lambda late: lease.fail(Failure("code", "message"), late)):
        for late in (None, progress(100, state=b"state", policy=bytes(blobs.CHUNK_BYTES))):
            with pytest.raises(Fenced):
                write(late)
    assert events.after(db, lease.job.id) == before
    assert count(db, tables.watching.points) == count(db, tables.core.chunks) == 0


def test_a_crash_rewinds_to_the_saved_state_and_old_ids_still_serve(db):
    lease = started(db)
    job_id = lease.job.id
    lease.record(progress(10, policy=b"first"))
    lease.record(progress(20, state=b"state"))
    kept = jobs.get(db, job_id)
    lease.record(progress(30, policy=b"second"))
    seen = jobs.get(db, job_id).policy_id
    lose_worker(db)

    lease = claim(db)
    assert (files(lease)["state"], lease.job.steps) == (b"state", 20)
    assert (lease.job.policy_id, lease.job.evaluation) == (kept.policy_id, {"score": 10})
    assert [point.step for point in curves.read(db, job_id)] == [10, 20]
    assert [checkpoint.step for checkpoint in checkpoints.page(db, job_id).data] == [10]
    assert checkpoints.file(db, checkpoints.resolve(db, seen).id) == b"second"

    lease.record(progress(30, policy=b"second"))
    assert checkpoints.page(db, job_id).data[-1].id == checkpoints.resolve(db, job_id).id == seen
    log = events.after(db, job_id)
    assert [event.number for event in log] == list(range(1, jobs.get(db, job_id).last_event + 1))
    assert [event.data for event in log if event.type == "rewind"] == [{"step": 20}]


def test_a_report_takes_few_statements_however_many_curves_it_has(db):
    def hear(_, __, statement, parameters, *___):
        # SQLite prepares a statement once for all its rows; PostgreSQL would get it once for each.
        sent.extend([statement] * (len(parameters) if isinstance(parameters, list) and not db.is_sqlite else 1))

    lease, sent = started(db), []
    sa.event.listen(db.engine, "before_cursor_execute", hear)
    for step in (1, 2):
        lease.record(Progress(step, points=[(f"curve/{each}", step, 0.0, 1.0) for each in range(12)]))
    sa.event.remove(db.engine, "before_cursor_execute", hear)
    assert len([each for each in sent if not each.startswith(("PRAGMA", "BEGIN"))]) == 2 * 7
    assert {curve.points for curve in curves.listed(db, lease.job.id)} == {2}


def test_crashes_are_counted_since_the_last_saved_state(db):
    crash = Failure("trainer_crashed", "killed")
    assert started(db, max_attempts=2).fail(crash).status == "queued"
    assert claim(db, max_attempts=2).fail(crash, progress(10, state=b"state")).status == "queued"
    job = claim(db, max_attempts=2).fail(crash, progress(20))
    assert (job.status, job.error) == ("failed", {"code": crash.code, "message": "killed (attempts: 2)", "step": 20})


def test_a_lost_worker_costs_a_tenth_of_an_attempt(db):
    jobs.create(db, SPEC)
    turns = [claim(db) and lose_worker(db, max_attempts=2) for _ in range(20)]
    assert [job.status for job in turns] == ["queued"] * 19 + ["failed"]
    assert turns[-1].error["code"] == "worker_lost"


def test_large_states_survive_and_only_the_newest_is_kept(db):
    lease = started(db)
    for step in (10, 20):
        state = os.urandom(2 * blobs.CHUNK_BYTES + 1)
        lease.record(progress(step, state=state))
    assert count(db, tables.core.chunks) == 3
    with db.write() as connection:  # what a worker leaves when it dies during an upload
        connection.execute(
            tables.core.chunks.insert(), blobs.split(b"x", job=lease.job.number, blob="state_unfinished")
        )
    lose_worker(db)
    assert files(claim(db))["state"] == state
    assert count(db, tables.core.chunks) == 3
    jobs.delete(db, lease.job.id)
    assert [count(db, table) for table in (tables.core.chunks, tables.watching.points, tables.watching.events)] == [
        0,
        0,
        0,
    ]


def test_a_pause_outlasts_a_crash_and_a_resume_withdraws_it(db):
    job_id = started(db).job.id
    assert jobs.pause(db, job_id).status == "running"
    assert lose_worker(db).status == "paused"
    assert claim(db) is None
    jobs.resume(db, job_id)
    lease = claim(db)
    jobs.pause(db, job_id)
    assert lease.record()
    jobs.resume(db, job_id)
    assert lease.release(progress(10, state=b"state")).status == "queued"


def test_steps_raised_during_a_run_are_not_lost(db):
    lease = started(db)
    jobs.resume(db, lease.job.id, 200)
    assert lease.release(progress(100, state=b"state")).status == "queued"
    assert claim(db).job.spec["total_steps"] == 200


def test_a_job_that_still_owes_its_last_evaluation_does_not_succeed_by_being_let_go(db):
    assert started(db).release(Progress(100, state=[b"state"], unfinished=True)).status == "queued"
    assert claim(db).release(None, leases.OUTAGE).status == "queued"
    assert claim(db).release(progress(100, state=b"state", policy=b"policy")).status == "succeeded"


def test_a_succeeded_job_needs_more_steps_than_it_took(db):
    job_id = started(db).release(progress(128, state=b"state")).id
    for change in (jobs.pause, jobs.cancel, jobs.resume):
        with pytest.raises(Conflict):
            change(db, job_id)
    for total_steps in (50, 128):
        with pytest.raises(InvalidInput, match="total_steps"):
            jobs.resume(db, job_id, total_steps)
    job = jobs.resume(db, job_id, 129)
    assert (job.status, job.finished_at) == ("queued", None)


@pytest.mark.parametrize("error", [InvalidInput.of("observation", "too short", "near"), NotFound("no such policy")])
def test_a_workers_refusal_reaches_the_asker_unchanged(db, error):
    def refuse(request):
        raise error

    query_id = queries.submit(db, queries.Request("act", "ckpt_1", b"{}"), 60)
    assert queries.collect(db, [query_id]) == {}
    queries.answer(db, query_id, refuse)
    queries.answer(db, query_id, lambda request: {"action": "from a doubled message"})
    with pytest.raises(type(error)) as raised:
        queries.unpack(queries.collect(db, [query_id])[query_id])
    assert raised.value.args == error.args
    assert count(db, tables.core.queries) == 0


def test_an_expired_query_is_dropped_unanswered(db):
    query_id = queries.submit(db, queries.Request("act", "ckpt_1", b"{}"), -1)
    queries.answer(db, query_id, lambda request: {"action": 0})
    assert queries.collect(db, [query_id]) == {}
    queries.drop_expired(db)
    assert count(db, tables.core.queries) == 0


def test_sqlite_gives_a_deleted_jobs_space_back(embedded):
    def pages():
        with embedded.db.read() as connection:
            return connection.exec_driver_sql("PRAGMA page_count").scalar()

    job = started(embedded.db).release(progress(100, state=bytes(20 * 2**20)))
    jobs.delete(embedded.db, job.id)
    before = pages()
    embedded.db.shrink()
    assert pages() < before / 2


@pytest.mark.parametrize("scheme", ["redis", "amqp"])
def test_the_publisher_gives_up_on_a_silent_or_absent_broker(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"
        with contextlib.closing(Wakeups(Settings(broker_url=url))) as wakeups:
            assert not wakeups.training()
            silent.close()
            assert not wakeups.training()


def test_settings_reach_a_child_process_unchanged(monkeypatch):
    chosen = Settings(api_key="k", env_modules="a.b, c", max_job_memory_bytes="1GiB", data_dir="~/with space")
    assert chosen.env_modules == ("a.b", "c")
    monkeypatch.setenv("PGENGINE_BROKER_URL", "redis://left-over")
    for name, value in chosen.as_environment().items():
        monkeypatch.setenv(name, value)
    assert Settings() == chosen


def test_a_jobs_inputs_survive_their_deletion_and_a_crash_and_go_with_the_job(db):
    rows, kwargs = os.urandom(blobs.CHUNK_BYTES + 1), {"start": [0.5] * 10_000}
    dataset = datasets.create(db, rows, {}, None)
    spec = SPEC | {"dataset": dataset.id, "environment": {"id": "big", "kwargs": kwargs}}
    source = started(db).release(progress(100, state=b"state", policy=b"weights"))
    spec["init_from"] = source.policy_id
    job = jobs.create(db, spec, policy=source.policy_id)
    assert count(db, tables.core.chunks) == 3  # the source's policy and state, and the kwargs: nothing is copied yet
    jobs.delete(db, source.id)
    assert job.spec["environment"]["kwargs"] is None
    datasets.delete(db, dataset.id)
    assert dataset not in datasets.page(db).data
    with pytest.raises(NotFound):
        jobs.create(db, spec)
    claim(db).fail(Failure("trainer_crashed", "killed"))
    lease = claim(db)
    assert (lease.inputs().spec, files(lease)) == (spec, {"policy": b"weights", "dataset": rows})
    jobs.delete(db, job.id)
    with pytest.raises(NotFound):
        datasets.file(db, dataset.id)


def test_a_recording_is_published_only_by_the_worker_that_holds_its_job(db):
    job, done = jobs.create(db, SPEC, kind="record"), Progress(100, dataset=b"rows")
    lost = claim(db)
    jobs.cancel(db, job.id)
    with pytest.raises(Fenced):
        lost.release(done)
    jobs.resume(db, job.id, extendable=False)
    ended = claim(db).release(done)
    assert [each.id for each in datasets.page(db).data if each.job_id == job.id] == [ended.dataset_id]
    assert (ended.status, datasets.file(db, ended.dataset_id)) == ("succeeded", b"rows")


def test_pruning_spares_the_best_the_newest_the_pinned_and_what_a_crash_would_go_back_to(db):
    def save(step, best, **more):
        report = progress(step, policy=bytes([step]) * 100, **more)
        if not best:
            report.checkpoints[0].details["confirmed"] = None
        lease.record(report)
        return [each.step for each in checkpoints.page(db, job_id).data if not each.pruned]

    lease = started(db, max_checkpoints_bytes=250)
    job_id = lease.job.id
    assert save(1, True) == [1]
    first = jobs.get(db, job_id).policy_id
    with db.write() as connection:
        retention.pin(connection, first, "deployment 'shop'")
    assert save(2, True) == [1, 2]
    second = jobs.get(db, job_id).policy_id
    assert save(3, True, state=b"state") == [1, 3]
    assert save(4, True) == [1, 3, 4]
    assert save(5, False) == [1, 3, 4, 5]
    assert save(6, False) == [1, 3, 4, 6]
    assert count(db, tables.core.chunks) == 5
    with pytest.raises(NotFound, match="pruned"):
        checkpoints.resolve(db, second)
    with pytest.raises(NotFound), db.write() as connection:
        retention.pin(connection, second, "deployment 'shop'")
    with pytest.raises(Conflict, match="deployment 'shop'"):
        jobs.delete(db, job_id)
    lose_worker(db)
    assert checkpoints.file(db, claim(db).job.policy_id) == bytes([3]) * 100


def test_a_job_can_be_deleted_while_its_simulators_step(db):
    def step(job):
        with contextlib.suppress(NotFound):
            for exchange in range(1, 10**6):
                feeds.send(db, job, feeds.connect(db, job, 1), exchange, 1, b"step")

    for _ in range(6):
        lease = started(db)
        lease.offer(b"policy", 0, 10**9)
        with ThreadPoolExecutor(1) as pool:
            stepping = pool.submit(step, lease.job.number)
            wait_for(lambda: count(db, tables.simulators.experience))
            jobs.delete(db, lease.job.id)
            stepping.result()
