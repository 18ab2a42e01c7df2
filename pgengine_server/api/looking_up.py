"""What a job's request names."""

import hashlib
import json

from starlette.concurrency import run_in_threadpool

from pgengine.envs.catalogue import EnvironmentSpec
from pgengine.jobs import Given, JobRequest
from pgengine.policy_info import PolicyInfo
from pgengine_server.api import datasets
from pgengine_server.api.services import Services
from pgengine_server.api.submission import _named_by, _pin
from pgengine_server.store import jobs


def idempotency_of(key: str | None, value: object) -> jobs.Idempotency | None:
    return (
        jobs.Idempotency(key, hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()) if key else None
    )


async def look_up(services: Services, request: JobRequest) -> tuple[JobRequest, Given]:
    request, source = await run_in_threadpool(_pin, services.db, request)
    registered = request.environment if isinstance(request.environment, EnvironmentSpec) else None
    info = await services.environments.describe(registered) if registered else None
    settings, dataset_id = services.settings, getattr(request, "dataset", None)
    with _named_by("dataset"):
        dataset = await run_in_threadpool(datasets.load, services, dataset_id) if dataset_id else None
    policy = PolicyInfo.model_validate(source.info) if source else None
    return request, Given(info, policy, dataset, settings.max_job_memory_bytes, settings.max_dataset_bytes)
