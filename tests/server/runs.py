"""Jobs for the worker tests, and what an undisturbed run of one gives."""

from unittest import mock

import gymnasium

from pgengine.envs.catalogue import describe
from pgengine.resolving import resolve
from pgengine.spec import TrainSpec, parse_request
from pgengine.trainer import Trainer
from pgengine_server.store import checkpoints, curves, events, jobs
from tests.server import faulty_envs

MODULES = {"env_modules": faulty_envs.__name__}
_with_their_environments = mock.patch.dict(gymnasium.registry, faulty_envs.REGISTRY)


@_with_their_environments
def spec(environment="CartPole-v1", total_steps=2048, **fields):
    hyperparameters = {"n_envs": 1, "n_steps": 64, "batch_size": 64, "n_epochs": 2, "learning_rate": 1e-3}
    hyperparameters |= {"clip_range": 0.2, "net_arch": [16]}
    defaults = {"algorithm": "ppo", "hyperparameters": hyperparameters, "seed": 0, "n_eval_episodes": 2}
    request = parse_request(defaults | {"environment": environment, "total_steps": total_steps} | fields)
    return resolve(request, describe(request.environment), 2**33)


def endless(environment="Paced-v0"):
    """A job that runs until the test stops it, however fast the machine is. Needs MODULES."""
    return spec(environment, 10**12, eval_freq=256, log_freq=64)


def outcome(site, job_id):
    """Everything that the job has produced and that does not depend on the clock."""
    job = jobs.get(site.db, job_id)
    points = [(point.name, point.step, point.value) for point in curves.read(site.db, job_id)]
    saved = checkpoints.page(site.db, job_id).data
    return {
        "curves": sorted(point for point in points if not point[0].startswith("time/")),
        "policies": {checkpoint.step: checkpoints.file(site.db, checkpoint.id) for checkpoint in saved},
        "best": (checkpoints.resolve(site.db, job_id).step, job.evaluation),
    }


@_with_their_environments
def undisturbed(job):
    """The `outcome` of the library running the job's spec to the job's step, with no server."""
    trainer = Trainer(TrainSpec.model_validate(job.spec))
    points, policies, best = [], {}, None
    while trainer.steps < job.steps:
        report = trainer.advance(0)
        points += [tuple(point) for point in report.points if not point.name.startswith("time/")]
        if checkpoint := report.checkpoint:
            policies[checkpoint.step] = checkpoint.policy.to_bytes()
            if checkpoint.confirmed:
                best = checkpoint.step, checkpoint.confirmed.model_dump(mode="json")
    return {"curves": sorted(points), "policies": policies, "best": best}


def history(site, job_id, kind):
    """The data of the job's events of one type."""
    return [event.data for event in events.after(site.db, job_id, limit=10**6) if event.type == kind]


def statuses(site, job_id):
    return [data["status"] for data in history(site, job_id, "status")]
