"""Real Celery workers, driven through the store. tests/faults/ has them in each set-up, and kills them."""

import time

import pytest
import redis

from pgengine_server.store import NotFound, checkpoints, jobs, wakeups
from pgengine_server.store.policy_cache import PolicyCache
from tests.server.harness import deployment, wait_for
from tests.server.runs import MODULES, endless, history, outcome, spec, statuses, undisturbed

QUICK = {"checkpoint_seconds": 0.2, "turn_seconds": 0.2, **MODULES}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One worker with one trainer. Each test leaves it idle."""
    with deployment("embedded", tmp_path_factory.mktemp("worker"), **QUICK) as site:
        site.worker()
        yield site


def paused(site, job_id):
    jobs.pause(site.db, job_id)
    return site.job(job_id, lambda job: job.status == "paused")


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
    saved = checkpoints.page(shared.db, shared.finished(shared.submit(spec())).id).checkpoints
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

    assert shared.finished(shared.submit(spec())).status == "succeeded"
    assert "gave way to a waiting job" in [data["status_reason"] for data in history(shared, long, "status")]

    shared.job(long, lambda job: job.status == "running")
    job = paused(shared, long)
    assert not history(shared, long, "rewind")
    assert outcome(shared, long) == undisturbed(job)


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


def test_a_task_that_outlives_the_visibility_timeout_runs_once(tmp_path):
    with deployment("redis", tmp_path, broker_visibility_seconds=1) as site:
        site.worker(concurrency=2, **MODULES)
        job_id = site.submit(endless())
        site.job(job_id, lambda job: job.status == "running")
        time.sleep(1.1)
        prefix, queue = site.settings.broker_prefix, wakeups.queue_name(site.settings, "training")
        with (
            redis.Redis.from_url(site.settings.broker_url.get_secret_value()) as client,
            wakeups.celery_app(site.settings).connection_for_read() as connection,
        ):
            assert client.zcard(f"{prefix}:unacked_index") >= 1
            # Workers look for overdue messages every 100 seconds; run the same scan now.
            connection.default_channel.qos.restore_visible(interval=1)
            # The copy goes to the idle thread, whose acknowledgement is the only one that can empty these.
            wait_for(lambda: not client.exists(f"{prefix}:unacked_index", f"{prefix}:{queue}"))
        site.job(job_id, lambda job: job.policy_id)
        job = paused(site, job_id)
        assert statuses(site, job_id) == ["queued", "running", "running", "paused"]  # the second is "pausing"
        assert outcome(site, job_id) == undisturbed(job)


def test_a_long_job_spans_several_tasks(embedded):
    embedded.worker(task_seconds=0.3, **MODULES)
    job_id = embedded.submit(endless())
    embedded.job(job_id, lambda job: job.policy_id and statuses(embedded, job_id).count("running") >= 3)
    job = paused(embedded, job_id)
    assert not history(embedded, job_id, "rewind")
    assert outcome(embedded, job_id) == undisturbed(job)
