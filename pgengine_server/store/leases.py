"""A job's life on a worker: claim, record, release, and recovery when the worker is lost.

A claim raises the job's token. Every later write locks the job's row and checks the token first.
"""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from pgengine_server.settings import Settings
from pgengine_server.store import blobs, datasets
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Fenced, NotFound
from pgengine_server.store.events import NewEvent
from pgengine_server.store.jobs import Job, change, move, snapshot, whole_spec
from pgengine_server.store.tables import checkpoints, chunks, clean, jobs, points


class Failure(NamedTuple):
    code: str
    message: str
    step: int | None = None
    """The job's last recorded step, if not given."""
    retry: bool = True


class NewCheckpoint(NamedTuple):
    step: int
    details: dict[str, Any]
    """info, evaluation, greedy, sampled and confirmed."""
    policy: bytes


class Inputs(NamedTuple):
    spec: dict[str, Any]
    files: dict[str, bytes]
    """Those of state, policy and dataset that the job has."""


@dataclass
class Progress:
    """What a trainer has done since its last report. `state`, if there, is its state at `steps`."""

    steps: int
    reproducible: bool = True
    backend: str | None = None
    points: list[tuple[str, int, float, float | None]] = field(default_factory=list)
    """Name, step, Unix time, value."""
    checkpoints: list[NewCheckpoint] = field(default_factory=list)
    state: bytes | None = None
    result: dict[str, Any] | None = None
    """This or `dataset` ends a job that makes no policy, in place of a last state."""
    dataset: bytes | None = None
    dataset_info: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Lease:
    """One worker's right to one job. Its methods raise Fenced once that is gone."""

    db: Database
    settings: Settings
    job: Job
    token: int
    state_blob: str | None

    def state(self) -> bytes | None:
        """The trainer's state to go on from; None for a fresh start."""
        if self.state_blob is None:
            return None
        with self.db.read() as connection:
            state = blobs.read(connection, self.state_blob)
        if state is None:
            raise Fenced
        return state

    def inputs(self) -> Inputs:
        job = self.job
        with self.db.read() as connection:
            policy = blobs.read(connection, blobs.inputs(job.id)[0])
        try:
            dataset = datasets.file(self.db, job.spec["dataset"]) if job.spec.get("dataset") else None
            spec = whole_spec(self.db, job)
        except NotFound:
            raise Fenced from None
        files = {"state": self.state(), "policy": policy, "dataset": dataset}
        return Inputs(spec, {name: data for name, data in files.items() if data})

    def record(self, progress: Progress | None = None) -> bool:
        """Renew the lease and write `progress`. Returns whether the user has asked for a pause."""
        with self._publishing(progress, durable=bool(progress and progress.state)) as (_, row):
            return bool(row.pause_requested)

    def release(self, progress: Progress | None, reason: str | None = None) -> Job:
        """Write the last progress, with the state, and let go: the job is done, paused, or queued for `reason`."""
        made: dict[str, Any] = {"result": progress.result} if progress and progress.result else {}
        if progress and progress.dataset:
            job = self.job
            made["dataset_id"] = datasets.stage(self.db, progress.dataset, progress.dataset_info, job.name, job.id)
        with self._publishing(progress) as (connection, row):
            if "dataset_id" in made:
                datasets.publish(connection, made["dataset_id"])
            if made:
                if row.state_blob:
                    blobs.drop(connection, row.state_blob)
                return snapshot(move(self.db, connection, row, "succeeded", state_blob=None, **made))
            if row.state_step >= row.total_steps:
                return snapshot(move(self.db, connection, row, "succeeded"))
            return snapshot(_requeue(self.db, connection, row, reason))

    def fail(self, failure: Failure, progress: Progress | None = None) -> Job:
        """Let go after a failure: the job goes back to its last checkpoint, or fails."""
        with self._publishing(progress) as (connection, row):
            return snapshot(_crash(self.db, self.settings, connection, row, failure))

    @contextmanager
    def _fenced(self, *, durable: bool) -> Iterator[tuple[sa.Connection, sa.Row[Any]]]:
        mine = (jobs.c.number == self.job.number) & (jobs.c.token == self.token) & (jobs.c.status == "running")
        with self.db.write(durable=durable) as connection:
            renew = jobs.update().where(mine).values(lease_expires_at=self.db.now(self.settings.lease_seconds))
            row = connection.execute(renew.returning(jobs)).first()
            if row is None:
                raise Fenced
            yield connection, row

    @contextmanager
    def _publishing(
        self, progress: Progress | None, *, durable: bool = True
    ) -> Iterator[tuple[sa.Connection, sa.Row[Any]]]:
        """The transaction that makes `progress` visible. Large blobs go ahead of it, a chunk per transaction."""
        if progress is None:
            with self._fenced(durable=durable) as held:
                yield held
            return
        saved = {self._checkpoint_id(checkpoint): checkpoint for checkpoint in progress.checkpoints}
        state_blob = f"state_{secrets.token_hex(12)}"
        files = {blob: checkpoint.policy for blob, checkpoint in saved.items()} | {state_blob: progress.state or b""}
        insert = self.db.insert(chunks).on_conflict_do_nothing()  # a rerun makes the same policies again
        pending: list[dict[str, Any]] = []
        size, job = 0, self.job.number
        for chunk in (chunk for blob, data in files.items() for chunk in blobs.split(data, job=job, blob=blob)):
            pending.append(chunk)
            size += len(chunk["data"])
            if size >= blobs.CHUNK_BYTES:
                with self._fenced(durable=False) as (connection, _):
                    connection.execute(insert, pending)
                pending, size = [], 0
        with self._fenced(durable=durable) as (connection, row):
            if pending:
                connection.execute(insert, pending)
            yield connection, self._write(connection, row, progress, saved, state_blob)

    def _checkpoint_id(self, checkpoint: NewCheckpoint) -> str:
        """From the content, so that a reproducible rerun gives the ids that clients have already seen."""
        digest = hashlib.sha256(f"{self.job.id}/{checkpoint.step}/".encode())
        digest.update(checkpoint.policy)
        return f"ckpt_{digest.hexdigest()[:24]}"

    def _write(
        self,
        connection: sa.Connection,
        row: sa.Row[Any],
        progress: Progress,
        saved: dict[str, NewCheckpoint],
        state_blob: str,
    ) -> sa.Row[Any]:
        values: dict[str, Any] = {name: getattr(progress, name) for name in ("steps", "reproducible", "backend")}
        news: list[NewEvent] = []
        if progress.points or progress.steps != row.steps:
            news.append(_add_points(connection, row.number, progress.steps, progress.points))
        for checkpoint_id, (step, details, policy) in saved.items():
            fresh = {"rewound": False, **details}
            insert = self.db.insert(checkpoints).values(
                id=checkpoint_id, job=row.number, step=step, size=len(policy), created_at=self.db.now(), **fresh
            )
            connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=fresh))
            best = details["confirmed"] is not None
            if best:
                values |= {"policy_id": checkpoint_id, "evaluation": details["confirmed"]}
            shown = {"id": checkpoint_id, "step": step, "evaluation": details["evaluation"], "best": best}
            news.append(("checkpoint", shown))
        if progress.state:
            values |= {"state_blob": state_blob, "state_step": progress.steps}
            if progress.steps > row.state_step:
                values["crashes"] = 0
            if row.state_blob:
                blobs.drop(connection, row.state_blob)
        return change(self.db, connection, row, news, **values)


def claim(db: Database, settings: Settings, worker_id: str) -> Lease | None:
    """Take the job that has waited longest, if there is one."""
    oldest = sa.select(jobs.c.number).where(jobs.c.status == "queued").order_by(jobs.c.queued_at).limit(1)
    unclaimed = jobs.c.number == oldest.with_for_update(skip_locked=True, key_share=True).scalar_subquery()
    with db.write() as connection:
        take = jobs.update().where(unclaimed, jobs.c.status == "queued")
        take = take.values(
            status="running",
            token=jobs.c.token + 1,
            worker_id=worker_id,
            lease_expires_at=db.now(settings.lease_seconds),
            started_at=sa.func.coalesce(jobs.c.started_at, db.now()),
        )
        row = connection.execute(take.returning(jobs)).first()
        if row is None:
            return None
        if row.steps > row.state_step:
            row = _rewind(db, connection, row)
        row = change(db, connection, row, status_reason=None)
        return Lease(db, settings, snapshot(row), row.token, row.state_blob)


def waiting(db: Database, seconds: float, most: int = 1) -> list[str]:
    """The first jobs in the queue that have waited at least `seconds`."""
    query = sa.select(jobs.c.id).where(jobs.c.status == "queued", jobs.c.queued_at <= db.now(-seconds))
    with db.read() as connection:
        return list(connection.scalars(query.order_by(jobs.c.queued_at).limit(most)))


def recover(db: Database, settings: Settings, dead_workers: Sequence[str] = ()) -> list[Job]:
    """Take back the jobs whose lease has expired, or whose worker is known to be dead."""
    lost = (jobs.c.lease_expires_at < db.now()) | jobs.c.worker_id.in_(dead_workers)
    query = jobs.select().where(jobs.c.status == "running", lost)
    with db.read() as connection:
        if connection.execute(query).first() is None:
            return []
    failure = Failure("worker_lost", "the worker stopped or lost its connection")
    with db.write() as connection:
        rows = connection.execute(query.with_for_update(skip_locked=True, key_share=True)).all()
        return [snapshot(_crash(db, settings, connection, row, failure)) for row in rows]


def _add_points(
    connection: sa.Connection, job: int, steps: int, new: list[tuple[str, int, float, float | None]]
) -> NewEvent:
    rows = [{"job": job, "name": name, "step": step, "time": time, "value": value} for name, step, time, value in new]
    if rows:
        connection.execute(points.insert(), rows)
    times = {time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S.%fZ}" for time in {row[2] for row in new}}
    shown = [{"name": name, "step": step, "time": times[time], "value": value} for name, step, time, value in new]
    return "metrics", {"steps": steps, "points": shown}


def _requeue(
    db: Database, connection: sa.Connection, row: sa.Row[Any], reason: str | None, **values: Any
) -> sa.Row[Any]:
    if row.pause_requested:
        return move(db, connection, row, "paused", **values)
    return move(db, connection, row, "queued", status_reason=reason, **values)


def _crash(
    db: Database, settings: Settings, connection: sa.Connection, row: sa.Row[Any], failure: Failure
) -> sa.Row[Any]:
    blobs.drop_unpublished(connection, row)
    crashes, cause = row.crashes + 1, clean(failure.message)
    if failure.retry and crashes < settings.max_attempts:
        # The job did not give up its turn, so it keeps its place in the queue.
        return _requeue(db, connection, row, f"retrying: {cause}", crashes=crashes, queued_at=row.queued_at)
    message = f"{cause} (attempts: {crashes})" if failure.retry else cause
    error = {"code": failure.code, "message": message, "step": row.steps if failure.step is None else failure.step}
    return move(db, connection, row, "failed", error=error)


def _rewind(db: Database, connection: sa.Connection, row: sa.Row[Any]) -> sa.Row[Any]:
    """Make the job agree with its saved state. Later checkpoints leave its list, but their ids still serve."""
    last_kept = row.state_step if row.state_blob else -1
    connection.execute(points.delete().where(points.c.job == row.number, points.c.step > last_kept))
    own = checkpoints.c.job == row.number
    connection.execute(checkpoints.update().where(own, checkpoints.c.step > last_kept).values(rewound=True))
    candidates = sa.select(checkpoints.c.id, checkpoints.c.confirmed).where(
        own, ~checkpoints.c.rewound, checkpoints.c.confirmed.is_not(None)
    )
    best = connection.execute(candidates.order_by(checkpoints.c.step.desc()).limit(1)).first()
    policy_id, evaluation = best or (None, None)
    news: list[NewEvent] = [("rewind", {"step": row.state_step})]
    return change(db, connection, row, news, steps=row.state_step, policy_id=policy_id, evaluation=evaluation)
