"""From an experiment's request to its first jobs. What can be known to fail is refused here."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from starlette.concurrency import run_in_threadpool

from pgengine.errors import InvalidInput, Problem
from pgengine.jobs import Given, JobRequest, parse
from pgengine.request import Request
from pgengine.search import FloatRange, Search
from pgengine.spec import TrainRequest
from pgengine.validation import nearest, validate, whole
from pgengine_server import advancing
from pgengine_server.api.problems import named_by
from pgengine_server.api.services import Services
from pgengine_server.api.submission import look_up
from pgengine_server.store import backlog, experiments
from pgengine_server.store.idempotency import Idempotency

_CORNERS = 30


class ExperimentRequest(Request):
    job: dict[str, Any]
    """A training job as for `POST /v1/jobs`, without `seed` and `name`."""
    seeds: Annotated[int, whole(1, 100)] = 5
    """How many runs of the job or, after a search, of its winner."""
    seed: Annotated[int, whole(0, 2**62)] | None = None
    """Trial n runs with this seed plus n. Drawn at random if left out."""
    search: Search | None = None


async def submit(services: Services, body: object, key: str | None) -> str:
    """The experiment's id."""
    db, idempotency = services.db, await run_in_threadpool(Idempotency.of, key, body)
    if idempotency and (earlier := await run_in_threadpool(experiments.replay, db, idempotency)):
        return earlier.id
    await run_in_threadpool(backlog.require_room, db, services.settings, for_experiment=True)
    wanted, request = await run_in_threadpool(_parse, body)
    with _within("job"):
        request, given = await look_up(services, request)
    job = wanted.job | ({"init_from": pinned} if (pinned := getattr(request, "init_from", None)) else {})
    spec = await run_in_threadpool(_some_spec, job, wanted.search, given)
    environment = spec["environment"] or {}
    values = {
        "name": wanted.name,
        "environment": environment.get("id") or environment.get("type"),
        "algorithm": spec["algorithm"],
        "seeds": wanted.seeds,
        "seed": wanted.seed_or_random(),
        "search": wanted.search and wanted.search.model_dump(mode="json"),
        "described": advancing.describe(given),
    }
    with named_by("job.init_from"):
        return (await run_in_threadpool(experiments.create, db, job, idempotency, **values)).id


def _parse(body: object) -> tuple[ExperimentRequest, JobRequest]:
    wanted = validate(ExperimentRequest, body)
    with _within("job"):
        if wanted.job.get("kind", "train") != "train":
            raise InvalidInput.of("kind", "only training jobs have a score to compare")
        for field in (field for field in ("seed", "name") if wanted.job.get(field) is not None):
            raise InvalidInput.of(field, f"each trial gets its own; give the experiment a {field} instead")
        request = parse(wanted.job)
    assert isinstance(request, TrainRequest)
    if wanted.search:
        _check_space(wanted.job, type(request.hyperparameters).model_fields, wanted.search)
    return wanted, request


def _check_space(job: dict[str, Any], known: dict[str, Any], search: Search) -> None:
    """Each hyperparameter by itself: whether values go together shows only in a trial."""
    for name, dimension in search.space.items():
        field = f"search.space.{name}"
        if name not in known:
            raise InvalidInput.of(field, f"not a hyperparameter of {job['algorithm']}", nearest(name, known))
        if name in job.get("hyperparameters", {}):
            raise InvalidInput.of(field, "also set in job.hyperparameters; leave it out of one of them")
        for end, value in dimension.extremes.items():
            if problem := _problem_with(job, name, value):
                raise InvalidInput.of(f"{field}.{end}", problem.message, problem.suggestion)
        if isinstance(dimension, FloatRange) and _problem_with(job, name, min(dimension.low + 0.5, dimension.high)):
            raise InvalidInput.of(f"{field}.type", f"{name} takes no fractions; use int or choice")


def _problem_with(job: dict[str, Any], name: str, value: object) -> Problem | None:
    try:
        parse(job | {"hyperparameters": job.get("hyperparameters", {}) | {name: value}})
    except InvalidInput as error:
        return next((each for each in error.problems if each.field.split(".")[:2] == ["hyperparameters", name]), None)
    return None


def _some_spec(job: dict[str, Any], search: Search | None, given: Given) -> dict[str, Any]:
    """The job at a corner of the space. If it fits at none of those tried, it is refused."""
    space, draw = search.space if search else {}, random.Random(0)
    extremes = {name: list(dimension.extremes.values()) for name, dimension in space.items()}
    corners = [{name: values[end] for name, values in extremes.items()} for end in (0, -1)]
    corners += [{name: draw.choice(values) for name, values in extremes.items()} for _ in range(_CORNERS)]
    refusals: list[InvalidInput] = []
    for corner in (corner for index, corner in enumerate(corners) if corner not in corners[:index]):
        try:
            spec = advancing.spec_of(job, corner, given)
        except InvalidInput as error:
            refusals.append(error)
            if not error.problems[0].field.startswith("hyperparameters"):
                break
        else:
            scored_by = ["objective", *(["gamma"] if spec["hyperparameters"].get("objective") == "start_value" else [])]
            for name in (name for name in scored_by if name in space):
                raise InvalidInput.of(
                    f"search.space.{name}", "changes what the score measures, so trials cannot compare"
                )
            return spec
    problem = refusals[0].problems[0]
    if (name := problem.field.removeprefix("hyperparameters.")) in space:
        raise InvalidInput.of(f"search.space.{name}", problem.message)
    raise refusals[0].within("job")


@contextmanager
def _within(field: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise error.within(field) from None
