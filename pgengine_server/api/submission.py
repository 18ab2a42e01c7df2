"""From a request's body to a queued job. A body may be large, so all work on it is done off the event loop."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from pgengine.envs.catalogue import EnvironmentInfo, EnvironmentSpec
from pgengine.errors import InvalidInput
from pgengine.jobs import KINDS, Given, JobRequest, parse, with_environment
from pgengine.policy_info import PolicyInfo
from pgengine_server.api import datasets
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.services import Services
from pgengine_server.store import Database, NotFound, checkpoints, jobs


class _Source(NamedTuple):
    info: PolicyInfo
    file: bytes


async def submit(services: Services, body: bytes, key: str | None) -> jobs.Job:
    request, idempotency = await run_in_threadpool(_parse, body, key)
    if idempotency and (earlier := await run_in_threadpool(jobs.replay, services.db, idempotency)):
        return earlier
    request, source = await run_in_threadpool(_pin, services.db, request)
    info = await services.environments.describe(request.environment) if request.environment else None
    return await run_in_threadpool(_create, services, request, info, source, idempotency)


def _parse(body: bytes, key: str | None) -> tuple[JobRequest, jobs.Idempotency | None]:
    value = parse_json(body or b"{}")
    request = parse(value)
    if not key:
        return request, None
    text = "".join(json.JSONEncoder(sort_keys=True).iterencode(value))  # in pieces, between which other threads run
    return request, jobs.Idempotency(key, hashlib.sha256(text.encode()).hexdigest())


def _pin(db: Database, request: JobRequest) -> tuple[JobRequest, _Source | None]:
    """The request with the checkpoint that its policy stands for now, of which the job gets a copy."""
    field = KINDS[request.kind].policy_field
    if (name := getattr(request, field)) is None:
        return with_environment(request, lambda: None), None
    with _named_by(field):
        checkpoint = checkpoints.resolve(db, name)

        def trained_in() -> EnvironmentSpec | None:
            environment = jobs.whole_spec(db, jobs.get(db, checkpoint.job_id))["environment"]
            return EnvironmentSpec.model_validate(environment) if environment else None

        source = _Source(PolicyInfo.model_validate(checkpoint.info), checkpoints.file(db, checkpoint.id))
        return with_environment(request.model_copy(update={field: checkpoint.id}), trained_in), source


def _create(
    services: Services,
    request: JobRequest,
    environment: EnvironmentInfo | None,
    source: _Source | None,
    idempotency: jobs.Idempotency | None,
) -> jobs.Job:
    settings, dataset_id = services.settings, getattr(request, "dataset", None)
    policy, file = source or (None, None)
    with _named_by("dataset"):
        dataset = None if dataset_id is None else datasets.load(services, dataset_id)
        given = Given(environment, policy, dataset, settings.max_job_memory_bytes, settings.max_dataset_bytes)
        spec = KINDS[request.kind].resolve(request, given).model_dump(mode="json")
        return jobs.create(
            services.db, spec, kind=request.kind, name=request.name, idempotency=idempotency, policy=file
        )


@contextmanager
def _named_by(field: str) -> Iterator[None]:
    """What the body names and is not there is a fault of the body, not of the path."""
    try:
        yield
    except NotFound as error:
        raise InvalidInput.of(field, str(error)) from None
