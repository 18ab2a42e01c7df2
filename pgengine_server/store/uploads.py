"""Policies that no job made. A file's id comes from its content, so storing it twice stores it once."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from pgengine_server.store import blobs, retention
from pgengine_server.store.checkpoints import SELECT, Checkpoint
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Conflict, NotFound
from pgengine_server.store.paging import Page, bad_cursor, cut, position
from pgengine_server.store.tables.core import checkpoints, chunks

_UPLOAD_SECONDS = 3600
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


def create(db: Database, data: bytes | memoryview, info: dict[str, Any], name: str | None = None) -> Checkpoint:
    """`data` is a policy file that the caller has checked, and `info` its PolicyInfo. A known file keeps its name."""
    checkpoint_id = f"ckpt_{hashlib.sha256(data).hexdigest()[:24]}"
    row = {"id": checkpoint_id, "name": name, "step": info["step"], "size": len(data), "info": info}
    # Until it is whole it counts as pruned, which nothing serves or pins.
    begin = db.insert(checkpoints).values(**row, pruned=True, created_at=db.now())
    add_chunk, parts = db.insert(chunks).on_conflict_do_nothing(), blobs.split(data, blob=checkpoint_id)
    with db.write(durable=False) as connection:
        abandoned = checkpoints.c.pruned & (checkpoints.c.created_at < db.now(-_UPLOAD_SECONDS))
        _remove(connection, checkpoints.c.job.is_(None) & abandoned)
        connection.execute(begin.on_conflict_do_nothing())
    for part in parts:
        with db.write(durable=False) as connection:
            connection.execute(add_chunk, [part])
    with db.write() as connection:
        connection.execute(db.upsert(checkpoints, "pruned").values(**row, pruned=False, created_at=db.now()))
        # An earlier copy may have been deleted meanwhile, with the chunks that the two shared.
        stored = set(connection.scalars(sa.select(chunks.c.position).filter_by(blob=checkpoint_id)))
        if missing := [part for part in parts if part["position"] not in stored]:
            connection.execute(add_chunk, missing)
        return Checkpoint(*connection.execute(SELECT.where(checkpoints.c.id == checkpoint_id)).one())


def page(db: Database, *, limit: int = 100, cursor: str | None = None) -> Page[Checkpoint]:
    """Newest first."""
    order = checkpoints.c["created_at", "id"]
    query = SELECT.where(checkpoints.c.job.is_(None), ~checkpoints.c.pruned).order_by(*map(sa.desc, order))
    if cursor is not None:
        time, _, last = cursor.partition("-")
        try:
            query = query.where(sa.tuple_(*order) < (_EPOCH + position(time) * _MICROSECOND, last))
        except OverflowError:
            raise bad_cursor() from None
    with db.read() as connection:
        found = [Checkpoint(*row) for row in connection.execute(query.limit(limit + 1))]
    return cut(found, limit, lambda last: f"{(last.created_at - _EPOCH) // _MICROSECOND}-{last.id}")


def delete(db: Database, checkpoint_id: str) -> None:
    """Conflict while it is pinned. A job that started from it has its own copy."""
    this = checkpoints.c.id == checkpoint_id
    with db.write() as connection:
        row = connection.execute(sa.select(checkpoints.c.job).where(this).with_for_update()).first()
        if row is None:
            raise NotFound(f"there is no uploaded policy {checkpoint_id[:100]!r}")
        if row.job is not None:
            raise Conflict(f"{checkpoint_id} belongs to a job, and is deleted with that job")
        retention.let_go(connection, this)
        _remove(connection, this)


def _remove(connection: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    for checkpoint_id in connection.scalars(checkpoints.delete().where(which).returning(checkpoints.c.id)).all():
        blobs.drop(connection, checkpoint_id)
