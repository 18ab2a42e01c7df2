"""Experiments, which run several seeds or a search; and comparisons."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from pgengine.errors import InvalidInput
from pgengine.intervals import Comparison, Summary, compare, summarise
from pgengine.search import Search
from pgengine_server.advancing import advance
from pgengine_server.api.experiment_requests import ExperimentRequest, submit
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.openapi import takes
from pgengine_server.api.problems import documented, named_by
from pgengine_server.api.resources import Cursor, IdempotencyKey, Limit, Page, Resource
from pgengine_server.api.services import UseServices
from pgengine_server.api.waits import Wait, unless_abandoned
from pgengine_server.store import Database, experiments, jobs, trials

router = APIRouter(tags=["experiments"])
_MOST_RUNS = 500
_Side = Annotated[
    list[str], Query(max_length=100, description="The id of a job, or of an experiment for its seeds. May be repeated.")
]


class ExperimentTrial(Resource):
    number: int
    phase: Literal["search", "seed"]
    status: trials.Status
    job_id: str | None
    """Null if its hyperparameters did not go together, or the job has been deleted."""
    seed: int
    hyperparameters: dict[str, Any]
    """Those that are searched."""
    steps: int
    score: float | None
    """Once it has succeeded or been pruned."""
    reason: str | None
    """Why it failed, was stopped or waits."""


class Winner(Resource):
    trial: int
    hyperparameters: dict[str, Any]
    search_score: float | None
    """The best of many, and so partly luck. The experiment's `result` is not."""


class ExperimentProgress(Resource):
    planned: int
    ended: int


class Experiment(Resource):
    id: str
    name: str | None
    status: experiments.Status
    error: str | None
    environment: str | None
    algorithm: str
    job: dict[str, Any]
    seeds: int
    seed: int
    search: Search | None
    progress: ExperimentProgress
    """In trials."""
    trials: list[ExperimentTrial] | None
    """Always null in a list of experiments."""
    winner: Winner | None
    """Once the search is over."""
    result: Summary | None
    """Of the seeds that have succeeded so far; never of the search's trials."""
    created_at: datetime
    finished_at: datetime | None

    @classmethod
    def of(cls, experiment: experiments.Experiment, found: Sequence[Any], *, listed: bool = False) -> Self:
        searched, seeds = experiment.searched, found[experiment.searched :]
        best = trials.winner(found[:searched]) if seeds else None
        shown = (
            vars(trial)
            | {"phase": "search" if trial.number < searched else "seed", "seed": experiment.seed + trial.number}
            for trial in found
        )
        return cls.model_validate(
            vars(experiment)
            | {
                "progress": {"planned": searched + experiment.seeds, "ended": sum(trial.ended for trial in found)},
                "trials": None if listed else list(shown),
                "winner": best
                and Winner(trial=best.number, hyperparameters=best.hyperparameters, search_score=best.score),
                "result": _summary([_score(trial) for trial in seeds]),
            }
        )


class ExperimentPage(Page[Experiment]):
    pass


_EXAMPLES = {
    "Ten seeds": {"job": {"environment": "CartPole-v1", "algorithm": "ppo"}, "seeds": 10},
    "A search": {
        "job": {"environment": "CartPole-v1", "algorithm": "ppo", "total_steps": 20000},
        "search": {
            "space": {
                "learning_rate": {"type": "float", "low": 1e-5, "high": 1e-2, "log": True},
                "net_arch": {"type": "choice", "values": [[32], [64, 64]]},
            },
            "trials": 30,
        },
    },
}


@router.post("/v1/experiments", status_code=201, **takes(ExperimentRequest, _EXAMPLES, 409))
async def create_experiment(
    request: Request,
    response: Response,
    services: UseServices,
    key: IdempotencyKey = None,
) -> Experiment:
    """Run a job with several seeds, or search its hyperparameters and then run the winner with fresh seeds."""
    experiment_id = await submit(services, parse_json(await services.bodies.json(request, short=True) or b"{}"), key)
    await run_in_threadpool(advance, services.db, services.wakeups, experiment_id)
    response.headers["Location"] = f"/v1/experiments/{experiment_id}"
    return await run_in_threadpool(_show, services.db, experiment_id)


@router.get("/v1/experiments")
def list_experiments(services: UseServices, limit: Limit = 100, cursor: Cursor = None) -> ExperimentPage:
    """Newest first."""
    page = experiments.page(services.db, limit=limit, cursor=cursor)
    found = trials.of(services.db, [each.id for each in page.data])
    shown = [Experiment.of(each, found[each.id], listed=True) for each in page.data]
    return ExperimentPage(data=shown, next_cursor=page.next_cursor)


@router.get("/v1/experiments/{experiment_id}", responses=documented(404))
async def get_experiment(experiment_id: str, request: Request, services: UseServices, wait: Wait = 0) -> Experiment:
    """As it is now or, with `wait`, as soon as it has ended or the time is up."""
    if wait:
        await unless_abandoned(request, services.experiments.change(experiment_id, "running", wait))
    return await run_in_threadpool(_show, services.db, experiment_id)


@router.post("/v1/experiments/{experiment_id}/cancel", responses=documented(404, 409))
def cancel_experiment(experiment_id: str, services: UseServices) -> Experiment:
    """End it at once, with the trials that are under way. The finished ones stay."""
    experiments.cancel(services.db, experiment_id)
    return _show(services.db, experiment_id)


@router.delete("/v1/experiments/{experiment_id}", status_code=204, responses=documented(404, 409))
async def delete_experiment(experiment_id: str, services: UseServices) -> None:
    """Delete it with its jobs, and their curves and checkpoints."""
    await run_in_threadpool(experiments.delete, services.db, experiment_id)
    services.targets.forget()


@router.get("/v1/comparison")
def get_comparison(services: UseServices, a: _Side, b: _Side) -> Comparison:
    """Whether two groups of runs differ by more than their seeds do."""
    first, second = _side(services.db, "a", a), _side(services.db, "b", b)
    if first.metric != second.metric:
        raise InvalidInput.of("b", f"is scored by {second.metric}, but a by {first.metric}")
    return compare(first, second)


def _show(db: Database, experiment_id: str) -> Experiment:
    return Experiment.of(experiments.get(db, experiment_id), trials.of(db, [experiment_id])[experiment_id])


def _score(trial: trials.Trial) -> tuple[str, float] | None:
    scored = trial.status == "succeeded"
    return (trial.metric, trial.score) if scored and trial.metric and trial.score is not None else None


def _summary(runs: Sequence[tuple[str, float] | None]) -> Summary | None:
    scored = [run for run in runs if run]
    scored = [run for run in scored if run[0] != trials.STAND_IN] or scored
    return summarise(scored[0][0], [score for _, score in scored], len(runs) - len(scored)) if scored else None


def _side(db: Database, field: str, ids: list[str]) -> Summary:
    runs: dict[str, tuple[str, float] | None] = {}  # by job, so that none counts twice
    for name in ids:
        with named_by(field):
            if name.startswith("exp_"):
                seeds = slice(experiments.get(db, name).searched, None)
                runs |= {
                    each.job_id or f"{name}/{each.number}": _score(each) for each in trials.of(db, [name])[name][seeds]
                }
            else:
                job = jobs.get(db, name)
                result = job.evaluation if job.status == "succeeded" else None
                runs[name] = (result["metric"], result["score"]) if result else None
        if len(runs) > _MOST_RUNS:
            raise InvalidInput.of(field, f"a side can have at most {_MOST_RUNS} runs")
    if len(metrics := {run[0] for run in runs.values() if run}) > 1:
        raise InvalidInput.of(field, f"its runs are scored by different metrics: {', '.join(sorted(metrics))}")
    if (summary := _summary(list(runs.values()))) is None:
        raise InvalidInput.of(field, "none of its runs has succeeded with a score")
    return summary
