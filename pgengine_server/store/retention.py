"""Which checkpoints stay: pins keep one from being deleted, and pruning bounds the room that a job's take."""

from typing import Any

import sqlalchemy as sa

from pgengine_server.store import blobs
from pgengine_server.store.errors import Conflict, NotFound
from pgengine_server.store.tables.core import checkpoints, jobs, pins

_HELD = sa.select(pins, jobs.c.number).select_from(pins.join(checkpoints).outerjoin(jobs, jobs.c.id == pins.c.holder))
_WHOLE = (checkpoints.c.job == sa.bindparam("job")) & ~checkpoints.c.pruned
_SIZE = sa.select(sa.func.sum(checkpoints.c.size)).where(_WHOLE)


def pin(connection: sa.Connection, checkpoint_id: str, holder: str) -> None:
    """`holder` is a job's id, or what a refusal names, such as "deployment 'shop'". NotFound if the file is gone."""
    # Pruning and deletion hold the job's row, or the checkpoint's if it has no job.
    its_job = sa.select(checkpoints.c.job).where(checkpoints.c.id == checkpoint_id).scalar_subquery()
    connection.execute(sa.select(jobs.c.id).where(jobs.c.number == its_job).with_for_update(key_share=True))
    whole = sa.select(checkpoints.c.id).filter_by(id=checkpoint_id, pruned=False).with_for_update(key_share=True)
    if connection.scalar(whole) is None:
        raise NotFound(f"there is no policy {checkpoint_id[:100]!r}")
    unpin(connection, holder, checkpoint_id)
    connection.execute(pins.insert().values(checkpoint=checkpoint_id, holder=holder))


def unpin(connection: sa.Connection, holder: str, checkpoint_id: str | None = None) -> None:
    """One checkpoint, or all that the holder has pinned."""
    held = pins.delete().where(pins.c.holder == holder)
    connection.execute(held if checkpoint_id is None else held.where(pins.c.checkpoint == checkpoint_id))


def require_free(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    """Conflict if anything but a job has pinned one of these checkpoints."""
    if held := connection.execute(_HELD.where(which, jobs.c.number.is_(None))).first():
        raise Conflict(f"{held.checkpoint} is in use by {held.holder}, so it cannot be deleted")


def let_go(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    """In the transaction that deletes checkpoints. A job that starts from one gets a copy of its own."""
    require_free(connection, which)
    for each in connection.execute(_HELD.where(which)).all():
        blobs.copy(connection, each.checkpoint, blobs.inputs(each.holder)[0], each.number)
        unpin(connection, each.holder)


def prune(connection: sa.Connection, job: sa.Row[Any], most_bytes: int) -> None:
    """Drops the files of a locked job's oldest checkpoints until the rest fit. Their evaluations stay."""
    own = {"job": job.number}
    excess = (connection.scalar(_SIZE, own) or 0) - most_bytes
    if excess <= 0:
        return
    pinned = sa.exists().where(pins.c.checkpoint == checkpoints.c.id).label("pinned")
    best = (checkpoints.c.confirmed.is_not(None) & ~checkpoints.c.rewound).label("best")
    query = sa.select(*checkpoints.c["id", "step", "size", "rewound"], pinned, best).where(_WHOLE)
    rows = connection.execute(query.order_by(checkpoints.c.rewound.desc(), checkpoints.c.step), own).all()
    # A crash would go back to the saved state, and so to what was best then.
    fallback = [row.id for row in rows if row.best and row.step <= job.state_step][-1:]
    for row in rows[:-1]:
        if excess > 0 and not row.pinned and row.id not in (job.policy_id, *fallback):
            connection.execute(checkpoints.update().where(checkpoints.c.id == row.id).values(pruned=True))
            blobs.drop(connection, row.id)
            excess -= row.size
