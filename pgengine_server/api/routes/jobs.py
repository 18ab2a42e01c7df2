"""Jobs: submitting, reading and steering them."""

from fastapi import APIRouter, BackgroundTasks, Request, Response
from starlette.concurrency import run_in_threadpool

from pgengine.jobs import KINDS
from pgengine.spec import Environment
from pgengine.validation import Model, Steps
from pgengine_server.api.job_resources import Job
from pgengine_server.api.openapi import JOB_REQUEST, takes
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import IdempotencyKey
from pgengine_server.api.services import UseServices
from pgengine_server.api.submission import environment_of, submit
from pgengine_server.api.waits import Wait, unless_abandoned
from pgengine_server.store import jobs

router = APIRouter(tags=["jobs"])


class ResumeRequest(Model):
    total_steps: Steps | None = None
    """A higher total; needed for a job that has succeeded."""


_EXAMPLES = {
    "With the preset": {"environment": "CartPole-v1", "algorithm": "ppo"},
    "With settings of your own": {
        "name": "low gravity",
        "environment": {"id": "Pendulum-v1", "kwargs": {"g": 3.7}, "max_episode_steps": 300},
        "algorithm": "sac",
        "hyperparameters": {"net_arch": [64, 64], "learning_rate": {"type": "linear", "start": 0.001, "end": 0}},
        "total_steps": 20000,
        "seed": 0,
    },
    "Imitate a dataset": {"environment": "CartPole-v1", "algorithm": "mle", "dataset": "data_…"},
    "Go on from another job's policy": {"environment": "CartPole-v1", "algorithm": "ppo", "init_from": "job_…"},
    "Record a policy": {"kind": "record", "policy": "job_…", "total_steps": 5000, "deterministic": False},
    "Compare gradient estimators": {"kind": "gradient_analysis", "environment": "pgengine/ShortCorridor-v0"},
}


@router.post("/v1/jobs", status_code=201, **takes(JOB_REQUEST, _EXAMPLES, 409))
async def create_job(
    request: Request,
    response: Response,
    services: UseServices,
    afterwards: BackgroundTasks,
    key: IdempotencyKey = None,
) -> Job:
    """Queue a job of any kind. What can be known to fail is refused here."""
    job = await submit(services, await services.bodies.json(request), key)
    afterwards.add_task(services.wakeups.training)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return Job.of(job)


@router.get("/v1/jobs/{job_id}", responses=documented(404))
async def get_job(job_id: str, request: Request, services: UseServices, wait: Wait = 0) -> Job:
    """The job as it is now or, with `wait`, as soon as it has ended or the time is up."""
    job = await run_in_threadpool(jobs.get, services.db, job_id)
    if wait and not job.ended:
        await unless_abandoned(request, services.unfinished.change(job.id, True, wait))
        job = await run_in_threadpool(jobs.get, services.db, job_id)
    return Job.of(job)


@router.get("/v1/jobs/{job_id}/environment", responses=documented(404))
def get_job_environment(job_id: str, services: UseServices) -> Environment | None:
    """With its kwargs, however large."""
    return environment_of(services.db, job_id)


@router.delete("/v1/jobs/{job_id}", status_code=204, responses=documented(404, 409))
async def delete_job(job_id: str, services: UseServices) -> None:
    """Stop the job if it runs, and delete it with its curves and checkpoints."""
    await run_in_threadpool(jobs.delete, services.db, job_id)
    services.targets.forget()


@router.post("/v1/jobs/{job_id}/cancel", responses=documented(404, 409))
def cancel_job(job_id: str, services: UseServices) -> Job:
    """End the job at once. Its checkpoints still serve."""
    return Job.of(jobs.cancel(services.db, job_id))


@router.post("/v1/jobs/{job_id}/pause", responses=documented(404, 409))
def pause_job(job_id: str, services: UseServices) -> Job:
    """A running job stays `running` until its worker has saved its state."""
    return Job.of(jobs.pause(services.db, job_id))


@router.post(
    "/v1/jobs/{job_id}/resume",
    **takes(ResumeRequest, {"Train further": {"total_steps": 200000}}, 404, 409, required=False),
)
async def resume_job(job_id: str, request: Request, services: UseServices, afterwards: BackgroundTasks) -> Job:
    """Go on from the last saved state, whatever stopped the job."""
    wanted = await services.bodies.options(request, ResumeRequest)
    kind = KINDS[(await run_in_threadpool(jobs.get, services.db, job_id)).kind]
    job = await run_in_threadpool(jobs.resume, services.db, job_id, wanted.total_steps, extendable=kind.extendable)
    afterwards.add_task(services.wakeups.training)
    return Job.of(job)
