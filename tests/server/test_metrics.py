from pgengine_server.store import jobs, leases, metrics
from pgengine_server.store.reports import Progress
from pgengine_server.worker.step_counter import StepCounter


def test_the_queue_and_each_step_are_counted_once(database):
    db, counter = database.db, StepCounter(database.db)
    assert metrics.read(db) == ({}, 0, 0, 0, 0)
    job = jobs.create(db, {"total_steps": 100})
    for steps in (30, 70):
        lease = leases.claim(db, database.settings, "worker")
        lease.count = counter.add
        lease.record(Progress(steps - 10))
        counter.flush()
        assert metrics.read(db)[:4] == ({"running": 1}, 0, 0, steps - 10)
        lease.release(Progress(steps, state=[b"state"]))
    counter.flush()
    counts = metrics.read(db)
    assert (counts.jobs, counts.queue_depth, counts.steps) == ({"queued": 1}, 1, 70)
    assert counts.longest_wait_seconds > 0
    jobs.delete(db, job.id)
    assert metrics.read(db).steps == 70
