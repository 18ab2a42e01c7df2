"""From a request's body to a queued job. A body may be large, so all work on it is done off the event loop."""

from pydantic import TypeAdapter
from starlette.concurrency import run_in_threadpool

from pgengine.datasets import reading
from pgengine.envs.catalogue import EnvironmentInfo, EnvironmentSpec
from pgengine.jobs import KINDS, Given, JobRequest, parse, policy_info, with_environment
from pgengine.spec import Environment
from pgengine.text.environment import Scorer, TextEnvironment
from pgengine_server import outgoing
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.problems import named_by
from pgengine_server.api.services import Services
from pgengine_server.store import Database, backlog, checkpoints, datasets, jobs
from pgengine_server.store.checkpoints import Checkpoint
from pgengine_server.store.idempotency import Idempotency

_ENVIRONMENT = TypeAdapter[Environment | None](Environment | None)


async def submit(services: Services, body: bytes, key: str | None) -> jobs.Job:
    request, idempotency = await run_in_threadpool(_parse, body, key)
    if idempotency and (earlier := await run_in_threadpool(jobs.replay, services.db, idempotency)):
        return earlier
    await run_in_threadpool(backlog.require_room, services.db, services.settings)
    request, given = await look_up(services, request)
    return await run_in_threadpool(_create, services.db, request, given, idempotency)


async def look_up(services: Services, request: JobRequest) -> tuple[JobRequest, Given]:
    """The request with its policy pinned to a checkpoint, and all that it names."""
    request, source = await run_in_threadpool(_pin, services.db, request)
    registered = request.environment if isinstance(request.environment, EnvironmentSpec) else None
    info = await services.environments.describe(registered) if registered else None
    return request, await run_in_threadpool(_given, services, request, info, source)


def _parse(body: bytes, key: str | None) -> tuple[JobRequest, Idempotency | None]:
    value = parse_json(body or b"{}")
    return parse(value), Idempotency.of(key, value)


def _pin(db: Database, request: JobRequest) -> tuple[JobRequest, Checkpoint | None]:
    """The request with the checkpoint that its policy stands for now, of which the job gets a copy."""
    field = KINDS[request.kind].policy_field
    if (name := getattr(request, field)) is None:
        return with_environment(request, lambda: None), None
    with named_by(field):
        checkpoint = checkpoints.resolve(db, name)
        pinned = request.model_copy(update={field: checkpoint.id})
        return with_environment(pinned, lambda: checkpoint.job_id and environment_of(db, checkpoint.job_id)), checkpoint


def environment_of(db: Database, job_id: str) -> Environment | None:
    return _ENVIRONMENT.validate_python(jobs.whole_spec(db, jobs.get(db, job_id))["environment"])


def _given(
    services: Services, request: JobRequest, environment: EnvironmentInfo | None, source: Checkpoint | None
) -> Given:
    settings, dataset_id = services.settings, getattr(request, "dataset", None)
    policy = policy_info(source.info) if source else None
    with named_by("dataset"):
        dataset = None if dataset_id is None else reading.from_bytes(datasets.listed_file(services.db, dataset_id))
    for number, reward in enumerate(
        request.environment.rewards if isinstance(request.environment, TextEnvironment) else ()
    ):
        if isinstance(reward, Scorer):
            outgoing.checked(reward.url or "", settings.outgoing_hosts, f"environment.rewards.{number}.url")
    limits = settings.max_job_memory_bytes, settings.max_dataset_bytes, settings.text_models
    return Given(environment, policy, dataset, *limits)


def _create(db: Database, request: JobRequest, given: Given, idempotency: Idempotency | None) -> jobs.Job:
    kind = KINDS[request.kind]
    spec, source = kind.resolve(request, given).model_dump(mode="json"), getattr(request, kind.policy_field)
    with named_by(kind.policy_field if source else "dataset"):
        return jobs.create(db, spec, kind=request.kind, name=request.name, idempotency=idempotency, policy=source)
