"""A job's life on a worker: claim, record, release, and recovery when the worker is lost.

A claim raises the job's token. Every later write locks the job's row and checks the token first. It also
checks that the lease ends when the worker's last write said: if not, a commit was lost in a crash of the database, or
went through unacknowledged, and going on would leave a hole or a repeat.
"""

import hashlib
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypeVar

import sqlalchemy as sa

from pgengine_server.settings import Settings
from pgengine_server.store import blobs, curves, datasets, feeds, retention
from pgengine_server.store.blobs import Blob
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Fenced, Unavailable
from pgengine_server.store.events import NewEvent
from pgengine_server.store.jobs import Job, change, move, snapshot, whole_spec
from pgengine_server.store.reports import Failure, Inputs, NewCheckpoint, Progress
from pgengine_server.store.tables.columns import clean
from pgengine_server.store.tables.core import checkpoints, chunks, jobs

T = TypeVar("T")
_Work = Callable[[sa.Connection, sa.Row[Any]], T]
LOST = "worker_lost"
OUTAGE = "the database was away"
# A lost worker is hardly ever its job's doing, so it costs a tenth of an attempt, and `crashes` counts in tenths.
_LOSSES_PER_ATTEMPT = 10
_RETRY_SECONDS, _GRACE_SECONDS = 0.25, 5
_MINE = (
    (jobs.c.number == sa.bindparam("job"))
    & (jobs.c.token == sa.bindparam("my_token"))
    & (jobs.c.status == "running")
    & (jobs.c.worker_id == sa.bindparam("me"))  # a database that has lost a claim gives its token out again
)
Then = Literal["queue", "pause", "stand aside"]
"""What becomes of a job that is let go unfinished. One that stands aside is queued, but out of line until woken."""


@dataclass
class Lease:
    """One worker's right to one job. Its methods raise Fenced once that is gone."""

    db: Database
    settings: Settings
    job: Job
    worker_id: str
    token: int
    state_blob: str | None
    expires_at: datetime
    patient: Callable[[], bool] = lambda: False
    """Whether to go on waiting for a database that is away or full."""
    count: Callable[[int], None] = lambda _: None
    """Is told how many steps each report has added, once that is written."""

    def inputs(self) -> Inputs:
        """Reading them raises NotFound if the job is deleted meanwhile."""
        job, files = self.job, dict[str, Blob]()
        if self.state_blob:
            files["state"] = self._renewing(blobs.stream(self.db, self.state_blob))
        if source := job.spec.get("init_from") or job.spec.get("policy"):
            files["policy"] = self._renewing(blobs.stream(self.db, source, copy=blobs.inputs(job.id)[0]))
        if job.spec.get("dataset"):
            files["dataset"] = [datasets.file(self.db, job.spec["dataset"])]
        return Inputs(whole_spec(self.db, job), files)

    def record(self, progress: Progress | None = None) -> bool:
        """Renew the lease and write `progress`. Returns whether the user has asked for a pause."""
        durable = bool(progress and progress.state)
        return self._publish(progress, lambda _, row: bool(row.pause_requested), durable=durable)

    def release(self, progress: Progress | None, reason: str | None = None, then: Then = "queue") -> Job:
        """Write the last progress, with the state, and let go: the job is done, paused, or queued for `reason`."""
        made: dict[str, Any] = {"result": progress.result} if progress and progress.result else {}
        if progress and progress.dataset:
            dataset = progress.dataset, progress.dataset_info, self.job.name, self.job.id
            made["dataset_id"] = self.patiently(partial(datasets.stage, self.db, *dataset))

        def let_go(connection: sa.Connection, row: sa.Row[Any]) -> sa.Row[Any]:
            if progress is None:
                blobs.drop_unpublished(connection, row)
            if "dataset_id" in made:
                datasets.publish(connection, made["dataset_id"])
            if made:
                if row.state_blob:
                    blobs.drop(connection, row.state_blob)
                return move(self.db, connection, row, "succeeded", state_blob=None, **made)
            # Only the trainer can say so: a state saved after the last step may still lack its evaluation.
            if progress and not progress.unfinished:
                if progress.reached:
                    return move(self.db, connection, row, "succeeded", status_reason="reached its target score")
                if row.state_step >= row.total_steps:
                    return move(self.db, connection, row, "succeeded")
            if then == "pause":
                return move(self.db, connection, row, "paused", status_reason=reason)
            return _requeue(self.db, connection, row, reason, **{"queued_at": None} if then == "stand aside" else {})

        return snapshot(self._publish(progress, let_go))

    def fail(self, failure: Failure, progress: Progress | None = None) -> Job:
        """Let go after a failure: the job goes back to its last checkpoint, or fails."""
        return snapshot(self._publish(progress, partial(_crash, self.db, self.settings, failure=failure)))

    def offer(self, policy: bytes, mode: int, most_steps: int) -> None:
        """Give the job's simulators a new policy to play."""
        self._fenced(lambda connection, row: feeds.offer(self.db, connection, row.number, policy, mode, most_steps))

    def patiently(self, call: Callable[[], T]) -> T:
        """Repeat a call to the store for as long as it is Unavailable and the holder is `patient`."""
        while True:
            try:
                return call()
            except Unavailable:
                if not self.patient():
                    raise
            time.sleep(_RETRY_SECONDS)

    def _renewing(self, blob: Blob) -> Iterator[bytes]:
        for position, chunk in enumerate(blob, 1):
            yield chunk
            if position % 8 == 0:
                self.record()

    def _fenced(self, work: _Work[T], *, durable: bool = False) -> T:
        """Do `work` on the locked job, in one transaction."""
        mine = {"job": self.job.number, "my_token": self.token, "me": self.worker_id}
        renew = self.db.statement(_renew, self.settings.lease_seconds)

        def attempt() -> tuple[T, datetime] | None:
            with self.db.write(durable=durable) as connection:
                if row := connection.execute(renew, mine | {"last_said": self.expires_at}).first():
                    return work(connection, row), row.lease_expires_at
                if row := connection.execute(jobs.select().where(_MINE).with_for_update(key_share=True), mine).first():
                    blobs.drop_unpublished(connection, row)
                    _requeue(self.db, connection, row, OUTAGE, queued_at=row.queued_at)
                return None

        if (done := self.patiently(attempt)) is None:
            raise Fenced
        result, self.expires_at = done
        return result

    def _publish(self, progress: Progress | None, then: _Work[T], *, durable: bool = True) -> T:
        """Make `progress` visible and do `then`, at once. Large blobs go ahead, a chunk per transaction."""
        if progress is None:
            return self._fenced(then, durable=durable)
        saved = {self._checkpoint_id(checkpoint): checkpoint for checkpoint in progress.checkpoints}
        state_blob = f"state_{secrets.token_hex(12)}"
        files = {blob: checkpoint.policy for blob, checkpoint in saved.items()} | {state_blob: progress.state or ()}
        pending: list[dict[str, Any]] = []
        sizes = Counter[str]()

        def upload(connection: sa.Connection, _: sa.Row[Any]) -> None:
            if pending:  # a rerun makes the same policies again
                connection.execute(self.db.statement(_add_chunks), pending)

        def publish(connection: sa.Connection, row: sa.Row[Any]) -> tuple[int, T]:
            upload(connection, row)
            return row.steps, then(connection, self._write(connection, row, progress, saved, sizes, state_blob))

        for blob, pieces in files.items():
            for position, data in enumerate(pieces):
                pending.append({"job": self.job.number, "blob": blob, "position": position, "data": data})
                sizes[blob] += len(data)
                if sum(len(chunk["data"]) for chunk in pending) >= blobs.CHUNK_BYTES:
                    self._fenced(upload)
                    pending.clear()
        before, result = self._fenced(publish, durable=durable)
        self.count(max(0, progress.steps - before))
        return result

    def _checkpoint_id(self, checkpoint: NewCheckpoint) -> str:
        """From the content, so that a reproducible rerun gives the ids that clients have already seen."""
        digest = hashlib.sha256(f"{self.job.id}/{checkpoint.step}/{checkpoint.digest}".encode())
        return f"ckpt_{digest.hexdigest()[:24]}"

    def _write(
        self,
        connection: sa.Connection,
        row: sa.Row[Any],
        progress: Progress,
        saved: dict[str, NewCheckpoint],
        sizes: Counter[str],
        state_blob: str,
    ) -> sa.Row[Any]:
        values: dict[str, Any] = {name: getattr(progress, name) for name in ("steps", "reproducible", "backend")}
        news: list[NewEvent] = []
        if progress.points or progress.steps != row.steps:
            news.append(curves.add(self.db, connection, row.number, progress.steps, progress.points))
        made = []
        for checkpoint_id, (step, details, *_) in saved.items():
            made.append({"id": checkpoint_id, "job": row.number, "step": step, "size": sizes[checkpoint_id], **details})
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
            if progress.chunks:
                feeds.forget(connection, row.number, progress.chunks)
        row = change(self.db, connection, row, news, **values)
        if made:
            connection.execute(self.db.statement(_put_checkpoints), made)
            retention.prune(connection, row, self.settings.max_checkpoints_bytes)
        return row


def claim(db: Database, settings: Settings, worker_id: str) -> Lease | None:
    """Take the job that has waited longest, if there is one."""
    # Not durable: a claim that a crash undoes leaves the job in the queue, and its worker is fenced.
    with db.write(durable=False) as connection:
        row = connection.execute(db.statement(_take, settings.lease_seconds), {"worker_id": worker_id}).first()
        if row is None:
            return None
        if row.steps > row.state_step:
            row = _rewind(db, connection, row)
        row = change(db, connection, row, status_reason=None)
        return Lease(db, settings, snapshot(row), worker_id, row.token, row.state_blob, row.lease_expires_at)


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
    # No worker could renew its lease while the database was away, so give them time to.
    if not dead_workers and db.steady_seconds < min(settings.lease_seconds, _GRACE_SECONDS):
        return []
    db.end_frozen_sessions()
    failure = Failure(LOST, "the worker stopped or lost its connection")
    with db.write() as connection:
        rows = connection.execute(query.with_for_update(skip_locked=True, key_share=True)).all()
        return [snapshot(_crash(db, settings, connection, row, failure)) for row in rows]


def _take(db: Database, seconds: float) -> sa.Executable:
    queued = jobs.c.status == "queued"
    oldest = sa.select(jobs.c.number).where(queued, jobs.c.queued_at.is_not(None)).order_by(jobs.c.queued_at).limit(1)
    unclaimed = jobs.c.number == oldest.with_for_update(skip_locked=True, key_share=True).scalar_subquery()
    times = {"lease_expires_at": db.now(seconds), "started_at": sa.func.coalesce(jobs.c.started_at, db.now())}
    take = jobs.update().where(unclaimed, queued)
    return take.values(status="running", token=jobs.c.token + 1, **times).returning(jobs)


def _renew(db: Database, seconds: float) -> sa.Executable:
    unbroken = jobs.c.lease_expires_at == sa.bindparam("last_said")
    return jobs.update().where(_MINE, unbroken).values(lease_expires_at=db.now(seconds)).returning(jobs)


def _add_chunks(db: Database) -> sa.Executable:
    return db.insert(chunks).on_conflict_do_nothing()


def _put_checkpoints(db: Database) -> sa.Executable:
    """One that a rerun makes again is back in its job's list."""
    details = ("info", "evaluation", "greedy", "sampled", "confirmed", "samples")
    return db.upsert(checkpoints, "rewound", "pruned", "size", *details).values(created_at=db.now())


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
    cost = 1 if failure.code == LOST else _LOSSES_PER_ATTEMPT
    crashes, cause = row.crashes + cost, clean(failure.message)
    if failure.retry and crashes < settings.max_attempts * _LOSSES_PER_ATTEMPT:
        # The job did not give up its turn, so it keeps its place in the queue.
        return _requeue(db, connection, row, f"retrying: {cause}", crashes=crashes, queued_at=row.queued_at)
    message = f"{cause} (attempts: {crashes // cost})" if failure.retry else cause
    error = {"code": failure.code, "message": message, "step": row.steps if failure.step is None else failure.step}
    return move(db, connection, row, "failed", error=error)


def _rewind(db: Database, connection: sa.Connection, row: sa.Row[Any]) -> sa.Row[Any]:
    """Make the job agree with its saved state. Later checkpoints leave its list, but their ids still serve."""
    last_kept = row.state_step if row.state_blob else -1
    curves.rewind(connection, row.number, last_kept)
    own = checkpoints.c.job == row.number
    connection.execute(checkpoints.update().where(own, checkpoints.c.step > last_kept).values(rewound=True))
    candidates = sa.select(checkpoints.c.id, checkpoints.c.confirmed).where(
        own, ~checkpoints.c.rewound, checkpoints.c.confirmed.is_not(None)
    )
    best = connection.execute(candidates.order_by(checkpoints.c.step.desc()).limit(1)).first()
    policy_id, evaluation = best or (None, None)
    news: list[NewEvent] = [("rewind", {"step": row.state_step})]
    return change(db, connection, row, news, steps=row.state_step, policy_id=policy_id, evaluation=evaluation)
