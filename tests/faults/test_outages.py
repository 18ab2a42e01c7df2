"""One fault at a time, at a moment that the storm would seldom hit."""

import asyncio
import contextlib
import errno
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import anyio.to_thread
import psycopg
import pytest
import time_machine

from pgengine_server.api.serving.worker_queries import WorkerQueries
from pgengine_server.settings import Settings
from pgengine_server.store import Unavailable, curves, datasets, jobs, leases, queries, workers
from pgengine_server.store.errors import Fenced
from pgengine_server.store.reports import Progress
from tests.faults import parts
from tests.server.calls import OBSERVATION, TINY, ok, problem
from tests.server.harness import ROOT, deployment, wait_for
from tests.server.runs import MODULES, endless, outcome, spec, statuses, undisturbed


@pytest.fixture
def lease(site):
    jobs.create(site.db, {"total_steps": 100})
    yield (held := leases.claim(site.db, site.settings, "worker"))
    jobs.delete(site.db, held.job.id)


def progress(step, state=None):
    return Progress(step, points=[("loss", step, 0.0, 1.0)], state=state)


def steps(lease):
    return [point.step for point in curves.read(lease.db, lease.job.id)]


def fill(disk):
    """Returns the file that has taken all the room."""
    with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        (disk / "ballast").write_bytes(bytes(2**25))
    return disk / "ballast"


def test_a_commit_lost_in_a_crash_leaves_no_hole(site, postgres, lease):
    lease.record(progress(10, [b"state"]))
    for step in range(11, 30):  # the log is now and then flushed by other means
        lease.record(progress(step))
        with postgres.down():
            pass
        if step not in steps(lease):
            break
    with pytest.raises(Fenced):
        lease.record(progress(50))
    assert leases.claim(site.db, site.settings, "next").job.steps == 10
    assert steps(lease) == [10]


def test_a_commit_that_went_through_unacknowledged_is_not_repeated(site, lease, monkeypatch):
    write = site.db.write

    @contextlib.contextmanager
    def losing_the_answer(**options):
        monkeypatch.undo()
        with write(**options) as connection:
            yield connection
        raise Unavailable

    monkeypatch.setattr(site.db, "write", losing_the_answer)
    lease.patient = lambda: True
    with pytest.raises(Fenced):
        lease.record(progress(10, [b"state"]))
    assert steps(lease) == [10]
    assert leases.claim(site.db, site.settings, "next").job.steps == 10


def test_a_lease_that_ran_out_during_an_outage_is_kept(site, postgres, lease):
    lease.record(progress(10, [b"state"]))
    lease.patient, patient_settings = lambda: True, Settings()
    with ThreadPoolExecutor(1) as thread:
        with postgres.down():
            writing = thread.submit(lease.record, progress(20))
            time.sleep(1.1)
        assert leases.recover(site.db, patient_settings) == []
        writing.result()
    assert steps(lease) == [10, 20]


def test_a_worker_frozen_halfway_through_a_statement_loses_its_lock(site, lease):
    with site.db.engine.connect() as frozen:
        wire = frozen.connection.driver_connection.pgconn
        wire.exec_(b"BEGIN; SELECT FROM jobs FOR UPDATE")
        wire.enter_pipeline_mode()
        wire.send_query_params(b"SELECT 1", None)
        wire.send_flush_request()
        wire.flush()
        assert [job.id for job in wait_for(lambda: time.sleep(0.2) or leases.recover(site.db, site.settings), 60)]
        frozen.invalidate()


@pytest.mark.parametrize("days", [-1, 1])
def test_a_wrong_clock_neither_takes_a_lease_nor_loses_one(site, lease, days):
    lease.settings = Settings()
    with time_machine.travel(timedelta(days=days)):
        lease.record()
        assert leases.recover(site.db, site.settings) == []
    assert leases.recover(site.db, site.settings) == []


def test_cached_policies_answer_while_the_database_refuses_or_hangs(site, postgres):
    with parts.api(site) as http, ThreadPoolExecutor(1) as thread:
        job = jobs.create(site.db, spec(total_steps=128).model_dump(mode="json"))
        with parts.turn(site):
            job = site.finished(job.id)
        ok(http.post("/v1/deployments", json={"name": "live", "policy": job.id}), 201)

        def ask(name, rows=1):
            query = {"observations": [OBSERVATION] * rows, "deterministic": True}
            return ok(http.post(f"/v1/policies/{name}/act", json=query))

        def all_answer():
            http.app.state.services.targets.forget()  # as a second's wait does
            assert [ask(name) for name in (job.id, "live", job.policy_id)] == [expected] * 3
            assert ask("live", rows=20_000)["actions"] == expected["actions"] * 20_000

        expected = ask(job.id)
        assert ask("live") == expected
        with postgres.down():
            all_answer()
            assert "database" in problem(http.get("/v1/jobs"), 503)["detail"]
        threads = http.portal.call(anyio.to_thread.current_default_thread_limiter)
        http.portal.call(setattr, threads, "total_tokens", 1)
        ok(http.get("/health"))
        with postgres.frozen():
            stuck = thread.submit(http.get, "/health")
            wait_for(lambda: threads.borrowed_tokens)
            all_answer()
        ok(stuck.result())


def test_a_full_disk_refuses_writes_and_holds_jobs_until_there_is_room(small_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    with (
        deployment("embedded", tmp_path, data_dir=small_disk / "data", checkpoint_seconds=0.2, **MODULES) as site,
        parts.api(site) as http,
    ):
        job_id, accepted = site.submit(endless()), []
        with parts.turn(site):
            site.job(job_id, lambda job: job.policy_id)
            ballast = fill(small_disk)
            while (response := http.post("/v1/datasets", content="obs_0,action\n1,0\n2,1\n")).status_code == 201:
                accepted.append(response.json()["id"])
            assert "disk is full" in problem(response, 503)["detail"]
            assert "disk is full" in problem(http.post("/v1/jobs", json=TINY), 503)["detail"]
            wait_for(lambda: site.db.steady_seconds < 1)  # the supervisor's write has failed too
            held = ok(http.get(f"/v1/jobs/{job_id}"))
            ok(http.post(f"/v1/policies/{job_id}/act", json={"observation": OBSERVATION}))
            ballast.unlink()
            site.job(job_id, lambda job: job.steps > held["steps"] + 512)
        assert statuses(site, job_id) == ["queued", "running", "queued"]
        assert outcome(site, job_id) == undisturbed(site.job(job_id))
        assert all(datasets.file(site.db, dataset_id) for dataset_id in accepted)
        ok(http.post("/v1/jobs", json=TINY), 201)
        with site.db.read() as connection:
            assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


def test_postgresql_on_a_full_disk_says_so_and_recovers(site, postgres, lease, small_disk):
    (space := small_disk / "space").mkdir()
    shutil.chown(space, postgres.user)
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute(f"CREATE TABLESPACE small LOCATION '{space}'")
        admin.execute("ALTER TABLE chunks SET TABLESPACE small")
        ballast, state = fill(small_disk), [random.Random(0).randbytes(2**20)]
        with pytest.raises(Unavailable, match="disk is full"):
            lease.record(progress(10, state))
        ballast.unlink()
        lease.record(progress(10, state))
        admin.execute("ALTER TABLE chunks SET TABLESPACE pg_default")
        admin.execute("DROP TABLESPACE small")
    lease.release(None)
    assert list(leases.claim(site.db, site.settings, "next").inputs().files["state"]) == state
    assert steps(lease) == [10]


def test_a_query_that_died_with_its_worker_goes_to_the_next(tmp_path):
    def away(_):
        raise Unavailable("the next worker's cause")

    def wake(query_id):
        if [worker.id for worker in workers.alive(site.db)] == ["killed"]:
            workers.beat(site.db, workers.Worker("next", "inference", "host", 2, 0))
        else:
            queries.answer(site.db, query_id, away)
        return True

    with deployment("embedded", tmp_path) as site:
        workers.beat(site.db, workers.Worker("killed", "inference", "host", 1, 0))
        with pytest.raises(Unavailable, match="the next worker's cause"):
            asyncio.run(WorkerQueries(site.settings, site.db, SimpleNamespace(inference=wake)).ask("act", "id", b"{}"))
