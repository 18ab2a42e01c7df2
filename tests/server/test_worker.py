"""Real Celery workers, driven through the store. tests/faults/ has them in each set-up, and kills them."""

import subprocess
import sys

import pytest

from pgengine_server.store import NotFound, checkpoints, jobs
from pgengine_server.store.policy_cache import PolicyCache
from tests.server.harness import ROOT, deployment
from tests.server.runs import MODULES, endless, history, outcome, spec, statuses, undisturbed

QUICK = {"checkpoint_seconds": 0.2, "turn_seconds": 0.2, "task_seconds": 2, **MODULES}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One worker with one trainer. Each test leaves it idle."""
    with deployment("embedded", tmp_path_factory.mktemp("worker"), **QUICK) as site:
        site.worker()
        yield site


def paused(site, job_id):
    jobs.pause(site.db, job_id)
    return site.job(job_id, lambda job: job.status == "paused")


def test_neither_a_worker_nor_serve_loads_the_kernels_to_start():
    modules = ", ".join(f"pgengine_server.{name}" for name in ("serve", "worker.training", "worker.inference"))
    code = f"import sys, {modules}; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT) == b"False\n"


def test_a_job_gives_what_the_library_gives(shared):
    job = shared.finished(shared.submit(spec()))
    assert (job.status, job.steps, job.reproducible, job.backend) == ("succeeded", 2048, True, "kernels")
    assert job.created_at <= job.started_at <= job.finished_at
    assert outcome(shared, job.id) == undisturbed(job)


def test_a_finished_job_goes_on_with_more_steps(shared):
    job_id = shared.submit(spec(total_steps=1024, eval_freq=512, log_freq=128))
    shared.finished(job_id)
    jobs.resume(shared.db, job_id, 2048)
    shared.wakeups.training()
    job = shared.finished(job_id)
    assert (job.status, job.steps) == ("succeeded", 2048)
    assert outcome(shared, job_id) == undisturbed(job)


def test_the_policy_cache_keeps_the_most_recent_that_fit(shared):
    saved = checkpoints.page(shared.db, shared.finished(shared.submit(spec())).id).data
    for max_bytes in (1, 2**16):
        cache = PolicyCache(shared.db, max_bytes)
        assert [cache.load(each.id).info.step for each in saved] == [each.step for each in saved]
        assert cache.peek(saved[0].id) is None
        assert cache.peek(saved[-1].id) is cache.load(saved[-1].id)


def test_a_job_whose_message_was_lost_runs(shared):
    job = jobs.create(shared.db, spec().model_dump(mode="json"))
    assert shared.finished(job.id).status == "succeeded"


def test_pausing_and_giving_way_change_nothing(shared):
    long = shared.submit(endless())
    shared.job(long, lambda job: job.policy_id)
    first = paused(shared, long)
    jobs.resume(shared.db, long)
    shared.wakeups.training()
    shared.job(long, lambda job: job.steps > first.steps)

    def gave_way():  # unless its task happens to end first
        assert shared.finished(shared.submit(spec())).status == "succeeded"
        return "gave way to a waiting job" in [data["status_reason"] for data in history(shared, long, "status")]

    assert any(gave_way() for _ in range(5))

    shared.job(long, lambda job: job.status == "running")
    job = paused(shared, long)
    assert not history(shared, long, "rewind")
    assert outcome(shared, long) == undisturbed(job)


def test_a_long_job_spans_several_tasks(shared):
    job_id = shared.submit(endless())
    shared.job(job_id, lambda job: job.policy_id and statuses(shared, job_id).count("running") >= 2)
    job = paused(shared, job_id)
    assert not history(shared, job_id, "rewind")
    assert outcome(shared, job_id) == undisturbed(job)


@pytest.mark.parametrize("end", [jobs.cancel, jobs.delete])
def test_ending_a_running_job_frees_its_warm_trainer(shared, end):
    job_id = shared.submit(endless())
    policy_id = shared.job(job_id, lambda job: job.policy_id).policy_id
    trainers = shared.processes[0].descendants()
    cancelled = end(shared.db, job_id)
    assert shared.finished(shared.submit(spec())).status == "succeeded"
    assert shared.processes[0].descendants() == trainers
    if cancelled:
        assert jobs.get(shared.db, job_id) == cancelled
        assert checkpoints.file(shared.db, policy_id)
    else:
        with pytest.raises(NotFound):
            checkpoints.file(shared.db, policy_id)
