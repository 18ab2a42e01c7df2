"""Experiments and their trials. Every write locks the experiment's row first, and only then a job's."""

import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from pgengine_server.store import jobs, paging, retention, trials
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Conflict, NotFound
from pgengine_server.store.idempotency import Idempotency
from pgengine_server.store.paging import Page
from pgengine_server.store.tables import core
from pgengine_server.store.tables.experiments import experiments

Status = Literal["running", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class Experiment:
    number: int
    id: str
    name: str | None
    environment: str | None
    algorithm: str
    seeds: int
    seed: int
    search: dict[str, Any] | None
    job: dict[str, Any]
    status: Status
    error: str | None
    created_at: datetime
    finished_at: datetime | None

    @property
    def searched(self) -> int:
        """How many trials come before the seeds."""
        return int(self.search["trials"]) if self.search else 0


_SELECT = sa.select(*(experiments.c[field.name] for field in fields(Experiment)))


def create(db: Database, job: dict[str, Any], idempotency: Idempotency | None = None, **values: Any) -> Experiment:
    """Start one with no trials yet, or give the one that this key has made. It pins the checkpoint in `init_from`."""
    experiment_id = f"exp_{secrets.token_hex(12)}"
    if idempotency:
        values |= idempotency._asdict()
    insert = db.insert(experiments).values(id=experiment_id, job=job, status="running", **values)
    while True:
        with db.write() as connection:
            made = insert.values(created_at=db.now()).on_conflict_do_nothing().returning(experiments.c.id)
            if connection.execute(made).first():
                if job.get("init_from"):
                    retention.pin(connection, job["init_from"], _holder(experiment_id))
                return _find(connection, experiment_id)
        if idempotency and (earlier := replay(db, idempotency)):  # else it was deleted just now
            return earlier


def replay(db: Database, idempotency: Idempotency) -> Experiment | None:
    with db.read() as connection:
        row = idempotency.earlier(connection, experiments)
    return Experiment(*(getattr(row, field.name) for field in fields(Experiment))) if row else None


def get(db: Database, experiment_id: str) -> Experiment:
    with db.read() as connection:
        return _find(connection, experiment_id)


def described(db: Database, experiment_id: str) -> dict[str, Any]:
    """What the API found out about the things that its job names."""
    with db.read() as connection:
        found: dict[str, Any] | None = connection.scalar(sa.select(experiments.c.described).filter_by(id=experiment_id))
    if found is None:
        raise _missing(experiment_id)
    return found


def page(db: Database, *, limit: int = 100, cursor: str | None = None) -> Page[Experiment]:
    """Newest first."""
    with db.read() as connection:
        return paging.read(connection, _SELECT, experiments.c.number, limit, cursor).of(Experiment)


def running(db: Database) -> list[str]:
    """Oldest first."""
    query = sa.select(experiments.c.id).filter_by(status="running").order_by(experiments.c.number)
    with db.read() as connection:
        return list(connection.scalars(query))


def statuses(db: Database, experiment_ids: Collection[str]) -> dict[str, str]:
    query = sa.select(experiments.c.id, experiments.c.status).where(experiments.c.id.in_(experiment_ids))
    with db.read() as connection:
        return {row.id: row.status for row in connection.execute(query)}


@contextmanager
def holding(db: Database, experiment_id: str) -> Iterator[sa.Connection]:
    """A transaction in which to change its trials. Conflict if it has ended."""
    with db.write() as connection:
        status = _find(connection, experiment_id, lock=True).status
        if status != "running":
            raise Conflict(f"the experiment has already {'been cancelled' if status == 'cancelled' else status}")
        yield connection


def end(db: Database, experiment_id: str, status: Status, error: str | None = None) -> None:
    """Cancels any trial that is under way. Conflict if it has ended."""
    with holding(db, experiment_id) as connection:
        trials.stop_all(db, connection, experiment_id, f"its experiment {'failed' if error else 'was cancelled'}")
        retention.unpin(connection, _holder(experiment_id))
        ended = {"status": status, "error": error, "finished_at": db.now()}
        connection.execute(experiments.update().filter_by(id=experiment_id).values(ended))


def cancel(db: Database, experiment_id: str) -> None:
    try:
        end(db, experiment_id, "cancelled")
    except Conflict:
        if get(db, experiment_id).status != "cancelled":
            raise


def delete(db: Database, experiment_id: str) -> None:
    """With its jobs, a transaction each, so that no other writer waits long. If that is cut off, it can be repeated."""
    own = core.jobs.c.experiment_id == experiment_id
    with db.read() as connection:
        retention.require_free(connection, core.checkpoints.c.job.in_(sa.select(core.jobs.c.number).where(own)))
    with suppress(Conflict):
        end(db, experiment_id, "cancelled")
    with db.read() as connection:
        job_ids = list(connection.scalars(sa.select(core.jobs.c.id).where(own)))
    for job_id in job_ids:
        with suppress(NotFound):
            jobs.delete(db, job_id)
    with db.write() as connection:
        connection.execute(experiments.delete().filter_by(id=experiment_id))


def _holder(experiment_id: str) -> str:
    return f"experiment {experiment_id}"


def _find(connection: sa.Connection, experiment_id: str, *, lock: bool = False) -> Experiment:
    query = _SELECT.where(experiments.c.id == experiment_id)
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    if row is None:
        raise _missing(experiment_id)
    return Experiment(*row)


def _missing(experiment_id: str) -> NotFound:
    return NotFound(f"there is no experiment {experiment_id[:100]!r}")
