"""An experiment's trials. Those functions that take a connection are for use within `experiments.holding`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from pgengine import search
from pgengine_server.store import blobs, jobs
from pgengine_server.store.database import Database
from pgengine_server.store.errors import NotFound
from pgengine_server.store.tables import core
from pgengine_server.store.tables.columns import clean
from pgengine_server.store.tables.core import checkpoints
from pgengine_server.store.tables.experiments import trials

Status = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled", "pruned"]
_OUTCOME = ("status", "steps", "score", "metric", "reason", "curve")
STAND_IN = "reward_per_step"
"""What a remote job is scored by until its episodes end. It is not compared with any other metric."""
_PRUNED = "pruned: it fell behind the finished trials"


@dataclass(frozen=True)
class Trial:
    number: int
    hyperparameters: dict[str, Any]
    job_id: str | None
    judged: int
    settled: bool
    """Whether the rest is final. Until then it follows the job."""
    status: Status
    steps: int = 0
    score: float | None = None
    metric: str | None = None
    reason: str | None = None
    curve: Sequence[float] = ()

    @property
    def ended(self) -> bool:
        return self.status in jobs.ENDED or self.status == "pruned"


def of(db: Database, experiment_ids: Collection[str]) -> dict[str, list[Trial]]:
    """Each experiment's, by number."""
    with db.read() as connection:
        return _read(connection, trials.c.experiment.in_(experiment_ids))


def winner(searched: Sequence[Trial]) -> Trial | None:
    """Of equal scores, as at an environment's ceiling, the one that got there soonest."""
    finished = [trial for trial in searched if trial.status == "succeeded" and trial.score is not None]
    return max(
        finished, key=lambda each: (each.metric != STAND_IN, each.score, sum(each.curve), -each.steps), default=None
    )


def add(
    db: Database,
    connection: sa.Connection,
    experiment_id: str,
    number: int,
    hyperparameters: dict[str, Any],
    spec: dict[str, Any] | str,
    name: str,
) -> bool:
    """Queue a trial's job or, given a reason in place of a spec, fail it. False if another worker has made it."""
    if connection.execute(sa.select(trials.c.number).filter_by(experiment=experiment_id, number=number)).first():
        return False
    values: dict[str, Any] = {"experiment": experiment_id, "number": number, "hyperparameters": hyperparameters}
    if isinstance(spec, str):
        values["outcome"] = {"status": "failed", "reason": clean(spec)[:1000]}
    else:
        job = jobs.add(db, connection, spec, name=name, policy=spec["init_from"], experiment_id=experiment_id)
        assert job
        values["job_id"] = job.id
    connection.execute(trials.insert().values(values))
    return True


def settle(connection: sa.Connection, experiment_id: str) -> None:
    """Make the outcomes of the jobs that have ended final."""
    for trial in _open(connection, experiment_id):
        if trial.ended:
            outcome = {name: getattr(trial, name) for name in _OUTCOME}
            connection.execute(_update(experiment_id, trial).values(outcome=outcome))


def judge(db: Database, connection: sa.Connection, experiment_id: str, trial: Trial, *, prune: bool) -> None:
    connection.execute(_update(experiment_id, trial).values(judged=len(trial.curve)))
    if prune:
        _stop(db, connection, trial, _PRUNED)
        settle(connection, experiment_id)


def stop_all(db: Database, connection: sa.Connection, experiment_id: str, reason: str) -> None:
    for trial in _open(connection, experiment_id):
        _stop(db, connection, trial, reason)
    settle(connection, experiment_id)


def _stop(db: Database, connection: sa.Connection, trial: Trial, reason: str) -> None:
    with suppress(NotFound):
        job = jobs.find(connection, trial.job_id or "", lock=True)
        if job.status not in jobs.ENDED:
            blobs.drop_unpublished(connection, job)
            jobs.move(db, connection, job, "cancelled", status_reason=reason)


def _update(experiment_id: str, trial: Trial) -> sa.Update:
    return trials.update().filter_by(experiment=experiment_id, number=trial.number)


def _open(connection: sa.Connection, experiment_id: str) -> list[Trial]:
    return _read(connection, (trials.c.experiment == experiment_id) & trials.c.outcome.is_(None))[experiment_id]


def _read(connection: sa.Connection, which: sa.ColumnElement[bool]) -> dict[str, list[Trial]]:
    with_jobs = trials.outerjoin(core.jobs, trials.c.job_id == core.jobs.c.id)
    job = core.jobs.c["id", "status", "status_reason", "error", "steps", "total_steps", "evaluation"]
    rows = connection.execute(
        sa.select(trials, *job).select_from(with_jobs).where(which).order_by(trials.c.number)
    ).all()
    # Read after the jobs, so that one that has ended has all its checkpoints.
    scores = sa.select(trials.c.job_id, checkpoints.c.step, checkpoints.c.evaluation["score"].as_float())
    scores = scores.select_from(with_jobs.join(checkpoints)).where(which, trials.c.outcome.is_(None))
    result = checkpoints.c.evaluation
    scores = scores.where((result["metric"].as_string() != STAND_IN) | (result["episodes"].as_integer() > 0))
    evaluated: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for job_id, step, score in connection.execute(scores.where(~checkpoints.c.rewound).order_by(checkpoints.c.step)):
        if score is not None:
            evaluated[job_id].append((step, score))
    found: dict[str, list[Trial]] = defaultdict(list)
    for row in rows:
        outcome = row.outcome or _outcome(row, evaluated[row.job_id])
        found[row.experiment].append(
            Trial(row.number, row.hyperparameters, row.id, row.judged, bool(row.outcome), **outcome)
        )
    return found


def _outcome(job: sa.Row[Any], evaluated: list[tuple[int, float]]) -> dict[str, Any]:
    if job.id is None:
        return {"status": "cancelled", "reason": "its job was deleted"}
    status = "pruned" if job.status_reason == _PRUNED else job.status
    scored = job.evaluation if job.evaluation and status in ("succeeded", "pruned") else {}
    if status == "succeeded" and evaluated:  # one that stopped at its target keeps that score to the end
        evaluated = [*evaluated, (job.total_steps, evaluated[-1][1])]
    return {
        "status": status,
        "steps": job.steps,
        "score": scored.get("score"),
        "metric": scored.get("metric"),
        "reason": job.error["message"] if job.error else job.status_reason,
        "curve": search.curve(evaluated, job.total_steps),
    }
