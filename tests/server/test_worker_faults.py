"""An operator's environment can fail its own job, with the cause, and harms no other."""

import orjson
import pytest

from pgengine.policy import Policy
from pgengine_server.store import checkpoints, jobs, leases
from tests.server.harness import deployment, running, wait_for
from tests.server.runs import MODULES, endless, history, outcome, spec, statuses, undisturbed


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    limits = {"hang_seconds": 2, "max_attempts": 1, "max_job_memory_bytes": 2**26, "checkpoint_seconds": 1000}
    with deployment("embedded", tmp_path_factory.mktemp("faults"), **MODULES, **limits) as site:
        site.worker()
        yield site


def run(site, fault, total_steps=512):
    return site.finished(site.submit(spec(f"{fault}-v0", total_steps, eval_freq=128, log_freq=64)))


@pytest.mark.parametrize(
    ("fault", "code", "cause"),
    [
        ("Raising", "exception", "RuntimeError: the simulator said"),
        ("Hanging", "hung", "no step for 2 seconds"),
        ("Stammering", "hung", "no step for 2 seconds"),
        ("Greedy", "out_of_memory", "the trainer grew by"),
        ("Breeding", "out_of_memory", "the trainer grew by"),
    ],
)
def test_a_fault_fails_the_job_with_its_cause(site, fault, code, cause):
    job = run(site, fault)
    assert (job.status, job.error["code"]) == ("failed", code)
    assert cause in job.error["message"]
    assert orjson.dumps(job.error)
    assert statuses(site, job.id) == ["queued", "running", "failed"]


def test_a_diverged_job_fails_at_once_and_keeps_its_checkpoints(site):
    job = run(site, "Diverging")
    assert (job.status, job.error["code"], job.error["step"]) == ("failed", "diverged", 256)
    assert "NaN or infinite at step 256" in job.error["message"]
    assert statuses(site, job.id) == ["queued", "running", "failed"]
    assert Policy.from_bytes(checkpoints.file(site.db, job.policy_id)).info.step == 128


def test_printing_and_reading_input_disturb_nothing(site):
    assert run(site, "Noisy").status == "succeeded"
    assert "step 200" in site.processes[0].output


def test_a_slow_iteration_is_not_a_hang(site):
    job = run(site, "Slow", 256)  # its last iteration takes 2.8 seconds
    assert statuses(site, job.id) == ["queued", "running", "succeeded"]


def test_cancelling_frees_a_trainer_that_reaches_no_safe_point(site):
    job_id = site.submit(spec("Slow-v0", hyperparameters={"n_envs": 1, "n_steps": 2**14}))
    site.job(job_id, lambda job: job.status == "running")
    jobs.cancel(site.db, job_id)
    assert site.finished(site.submit(spec())).status == "succeeded"


def test_a_trainer_that_died_idle_costs_no_attempt(site):
    site.finished(site.submit(spec()))
    [trainer] = site.processes[0].descendants()
    trainer.kill()
    wait_for(lambda: not running(trainer) and (not trainer.is_running() or trainer.num_threads() == 1))
    job = site.finished(site.submit(spec()))
    assert statuses(site, job.id) == ["queued", "running", "succeeded"]


def test_a_fault_is_retried_and_harms_no_other_job_and_sigterm_loses_no_step(embedded):
    site = embedded
    worker = site.worker(concurrency=2, max_attempts=2, checkpoint_seconds=1000, **MODULES)
    bystander = site.submit(endless("Leisurely-v0"))
    site.job(bystander, lambda job: job.policy_id)
    crashed = run(site, "Crashing")
    assert statuses(site, crashed.id) == ["queued", "running", "queued", "running", "failed"]
    assert crashed.error["code"] == "trainer_crashed"
    assert "killed by signal 9" in crashed.error["message"]

    seen, trainers = site.job(bystander), worker.descendants()
    assert worker.stop() == 0
    assert not any(map(running, trainers))
    assert statuses(site, bystander) == ["queued", "running", "queued"]
    job = leases.claim(site.db, site.settings, "next").job
    assert job.steps >= seen.steps > 0
    assert not history(site, bystander, "rewind")
    assert outcome(site, bystander) == undisturbed(job)
