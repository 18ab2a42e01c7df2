"""Jobs, and what a user can do to them."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal

import pydantic_core
import sqlalchemy as sa

from pgengine.errors import InvalidInput
from pgengine_server.store import blobs, changes, datasets, events, retention, webhooks
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Conflict, NotFound
from pgengine_server.store.events import NewEvent
from pgengine_server.store.idempotency import Idempotency
from pgengine_server.store.tables.core import checkpoints, chunks, jobs

Status = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
ENDED = frozenset({"succeeded", "failed", "cancelled"})
# Larger kwargs, such as a whole MDP, are kept apart from the row that every poll, list and report reads.
_LARGEST_KWARGS_IN_ROW = 16 * 2**10
_FIND = jobs.select().where(jobs.c.id == sa.bindparam("job_id"))
_FIND_LOCKED = _FIND.with_for_update(key_share=True)
_UPDATE = jobs.update().where(jobs.c.number == sa.bindparam("job")).returning(jobs)


@dataclass(frozen=True)
class Job:
    number: int
    id: str
    kind: str
    name: str | None
    environment: str | None
    """The environment's id, or its type if it has none; the rest of it is in `spec`."""
    algorithm: str | None
    spec: dict[str, Any]
    """With null for large kwargs; see `whole_spec`."""
    status: Status
    status_reason: str | None
    error: dict[str, Any] | None
    """{code, message, step}"""
    steps: int
    total_steps: int
    policy_id: str | None
    evaluation: dict[str, Any] | None
    dataset_id: str | None
    experiment_id: str | None
    result: dict[str, Any] | None
    reproducible: bool
    backend: str | None
    last_event: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def ended(self) -> bool:
        return self.status in ENDED


def create(
    db: Database,
    spec: dict[str, Any],
    *,
    kind: str = "train",
    name: str | None = None,
    idempotency: Idempotency | None = None,
    policy: str | None = None,
) -> Job:
    """Queue a job, or give the one that this key has already made. The caller then wakes a worker.

    The job pins the checkpoint, `policy`, that it starts from or plays.
    """
    with db.write() as connection:
        if spec.get("dataset"):
            datasets.find(connection, spec["dataset"], lock=True)
        if row := add(db, connection, spec, kind=kind, name=name, idempotency=idempotency, policy=policy):
            return snapshot(row)
    earlier = replay(db, idempotency) if idempotency else None
    # With none, it was deleted just now.
    return earlier or create(db, spec, kind=kind, name=name, idempotency=idempotency, policy=policy)


def replay(db: Database, idempotency: Idempotency) -> Job | None:
    with db.read() as connection:
        row = idempotency.earlier(connection, jobs)
    return snapshot(row) if row else None


def get(db: Database, job_id: str) -> Job:
    with db.read() as connection:
        return snapshot(find(connection, job_id))


def whole_spec(db: Database, job: Job) -> dict[str, Any]:
    environment = job.spec.get("environment")
    if not environment or environment.get("kwargs", {}) is not None:
        return job.spec
    with db.read() as connection:
        kwargs = blobs.read(connection, blobs.inputs(job.id)[1])
    if kwargs is None:
        raise NotFound(f"there is no job {job.id!r}")
    return job.spec | {"environment": environment | {"kwargs": pydantic_core.from_json(kwargs)}}


def delete(db: Database, job_id: str, only_if: sa.ColumnElement[bool] | None = None) -> None:
    """Remove a job with its curves and policies. A worker that is running it stops at its next write."""
    with db.write() as connection:
        number = find(connection, job_id, lock=True).number
        if only_if is not None and not connection.scalar(sa.select(only_if).where(jobs.c.number == number)):
            return
        retention.unpin(connection, job_id)
        retention.let_go(connection, checkpoints.c.job == number)
        connection.execute(jobs.delete().where(jobs.c.number == number))
        changes.mark(db, connection, job_id, deleted=True)
    datasets.purge(db)


def cancel(db: Database, job_id: str) -> Job:
    """End a job at once; from here on its worker's writes are refused."""
    with db.write() as connection:
        row = find(connection, job_id, lock=True)
        if row.status == "cancelled":
            return snapshot(row)
        if row.status in ENDED:
            raise Conflict(f"the job has already {row.status}")
        blobs.drop_unpublished(connection, row)
        return snapshot(move(db, connection, row, "cancelled"))


def pause(db: Database, job_id: str) -> Job:
    """Pause a queued job now. A running one stays `running` until its worker has saved a checkpoint."""
    with db.write() as connection:
        row = find(connection, job_id, lock=True)
        if row.status in ENDED:
            raise Conflict(f"only a queued or running job can be paused; this one is {row.status}")
        if row.status == "queued":
            row = move(db, connection, row, "paused")
        elif row.status == "running" and not row.pause_requested:
            row = change(db, connection, row, pause_requested=True, status_reason="pausing at the next safe point")
        return snapshot(row)


def resume(db: Database, job_id: str, total_steps: int | None = None, *, extendable: bool = True) -> Job:
    """Go on from the last checkpoint, whatever stopped the job. The caller then wakes a worker."""
    with db.write() as connection:
        row = find(connection, job_id, lock=True)
        if not extendable and total_steps not in (None, row.total_steps):
            raise InvalidInput.of("total_steps", f"cannot be changed for a {row.kind} job; submit a new one")
        if not extendable and row.status == "succeeded":
            raise Conflict("the job has succeeded")
        if total_steps is not None and total_steps < row.total_steps:
            raise InvalidInput.of("total_steps", f"can only be raised; it is {row.total_steps} now")
        total = total_steps or row.total_steps
        if row.status == "succeeded" and total <= row.steps:
            if total_steps is None:
                raise Conflict(f"the job has succeeded; to train it further, give total_steps above {row.steps}")
            raise InvalidInput.of("total_steps", f"must be above the {row.steps} steps that the job has taken")
        raised = {"total_steps": total, "spec": row.spec | {"total_steps": total}}
        if row.status not in ("queued", "running"):
            row = move(db, connection, row, "queued", crashes=0, **raised)
        elif row.pause_requested or total != row.total_steps:
            row = change(db, connection, row, pause_requested=False, status_reason=None, **raised)
        return snapshot(row)


# The rest is for the store's other modules, inside their transactions.


def add(
    db: Database,
    connection: sa.Connection,
    spec: dict[str, Any],
    *,
    kind: str = "train",
    name: str | None = None,
    idempotency: Idempotency | None = None,
    policy: str | None = None,
    experiment_id: str | None = None,
) -> sa.Row[Any] | None:
    """Queue a job; None if its key has made one already."""
    environment = spec.get("environment") or {}
    kwargs = pydantic_core.to_json(environment.get("kwargs"))
    apart = len(kwargs) > _LARGEST_KWARGS_IN_ROW
    values = {
        "id": f"job_{secrets.token_hex(12)}",
        "kind": kind,
        "name": name,
        "environment": environment.get("id") or environment.get("type"),
        "experiment_id": experiment_id,
        "algorithm": spec.get("algorithm"),
        "spec": spec | {"environment": environment | {"kwargs": None}} if apart else spec,
        "dataset": spec.get("dataset"),
        "total_steps": spec["total_steps"],
    }
    row = connection.execute(db.statement(_insert), values | (idempotency._asdict() if idempotency else {})).first()
    if row is None:
        return None
    if policy:
        retention.pin(connection, policy, row.id)
    if apart:
        connection.execute(chunks.insert(), blobs.split(kwargs, job=row.number, blob=blobs.inputs(row.id)[1]))
    _tell(db, connection, row, [_status(row)])
    return row


def snapshot(row: sa.Row[Any]) -> Job:
    return Job(*(getattr(row, field.name) for field in fields(Job)))


def find(connection: sa.Connection, job_id: str, *, lock: bool = False) -> sa.Row[Any]:
    row = connection.execute(_FIND_LOCKED if lock else _FIND, {"job_id": job_id}).first()
    if row is None:
        raise NotFound(f"there is no job {job_id[:100]!r}")
    return row


def move(db: Database, connection: sa.Connection, row: sa.Row[Any], status: Status, **values: Any) -> sa.Row[Any]:
    """Put a locked job into any status but `running`, which ends its lease."""
    cleared = {"status_reason": None, "error": None, "worker_id": None, "lease_expires_at": None}
    times = {"queued_at": db.now(), "finished_at": db.now() if status in ENDED else None}
    row = change(db, connection, row, (), status=status, pause_requested=False, **cleared | times | values)
    if status in ENDED:
        webhooks.announce(db, connection, row)
    return row


def change(
    db: Database, connection: sa.Connection, row: sa.Row[Any], news: Sequence[NewEvent] = (), **values: Any
) -> sa.Row[Any]:
    """Update a locked job and record `news`, then any change of status, as events.

    The numbers come from the locked row, so events become visible in their order.
    """
    has_status = "status" in values or "status_reason" in values
    computed = {name: values.pop(name) for name in list(values) if isinstance(values[name], sa.ColumnElement)}
    values |= {"job": row.number, "last_event": row.last_event + len(news) + has_status}
    row = connection.execute(_UPDATE.values(computed) if computed else _UPDATE, values).one()
    if news := [*news, _status(row)] if has_status else news:
        _tell(db, connection, row, news)
    return row


def _insert(db: Database) -> sa.Executable:
    insert = db.insert(jobs).values(status="queued", last_event=1, created_at=db.now(), queued_at=db.now())
    return insert.on_conflict_do_nothing().returning(jobs)


def _status(row: sa.Row[Any]) -> NewEvent:
    shown = ("status", "status_reason", "steps", "total_steps", "error")
    return "status", {name: getattr(row, name) for name in shown}


def _tell(db: Database, connection: sa.Connection, row: sa.Row[Any], news: Sequence[NewEvent]) -> None:
    """`row` counts these events already."""
    events.add(db, connection, row.number, row.last_event - len(news) + 1, news)
    changes.mark(db, connection, row.id)
