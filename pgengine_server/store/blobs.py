"""Policies and trainer states, in chunks: both databases cap a value's size, and a long write blocks SQLite."""

from collections.abc import Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.errors import NotFound
from pgengine_server.store.tables.core import checkpoints, chunks

CHUNK_BYTES = 4 * 2**20
Blob = Iterable[bytes]
"""A file in chunks, which may be read only once, and need never be in memory together."""


def inputs(job_id: str) -> tuple[str, str]:
    """The names of a job's copy of its source policy once that is deleted, and of its kwargs if they are large."""
    return f"policy_{job_id}", f"kwargs_{job_id}"


def split(data: bytes | memoryview, **key: object) -> list[dict[str, Any]]:
    """The rows that hold `data`, without copying it."""
    view = memoryview(data)
    return [
        {**key, "position": position, "data": view[start : start + CHUNK_BYTES]}
        for position, start in enumerate(range(0, len(data), CHUNK_BYTES))
    ]


def read(connection: sa.Connection, blob: str) -> bytes | None:
    # One statement sees the whole blob or none of it, even while it is being deleted.
    query = sa.select(chunks.c.data).where(chunks.c.blob == blob).order_by(chunks.c.position)
    return b"".join(connection.scalars(query)) or None


def stream(db: Database, blob: str, copy: str | None = None) -> Iterator[bytes]:
    """Holds no connection between chunks. NotFound, now or midway, if the blob is deleted and leaves no `copy`."""
    either = chunks.c.blob.in_([blob, copy or blob])
    with db.read() as connection:
        count = connection.scalar(sa.select(sa.func.count(chunks.c.position.distinct())).where(either))

    def chunk(position: int) -> bytes:
        with db.read() as connection:
            data = connection.scalar(sa.select(chunks.c.data).where(either, chunks.c.position == position).limit(1))
        if data is None:
            raise NotFound("the file was deleted while it was being read")
        return bytes(data)

    if not count:
        raise NotFound("the file has been deleted")
    return map(chunk, range(count))


def copy(connection: sa.Connection, source: str, blob: str, job: int) -> None:
    """Inside the database."""
    rows = sa.select(sa.literal(blob), chunks.c.position, sa.literal(job), chunks.c.data).where(chunks.c.blob == source)
    insert = chunks.insert().from_select(["blob", "position", "job", "data"], rows).returning(chunks.c.position)
    if not connection.execute(insert).all():
        raise NotFound(f"there is no policy {source[:100]!r}")


def drop(connection: sa.Connection, blob: str) -> None:
    connection.execute(chunks.delete().where(chunks.c.blob == blob))


def drop_unpublished(connection: sa.Connection, job: sa.Row[Any]) -> None:
    """Remove what a worker had uploaded when it lost the job."""
    policies = sa.select(checkpoints.c.id).where(checkpoints.c.job == job.number, ~checkpoints.c.pruned)
    unused = chunks.c.blob.is_distinct_from(job.state_blob) & chunks.c.blob.not_in(policies)
    unused &= chunks.c.blob.not_in(inputs(job.id))
    connection.execute(chunks.delete().where(chunks.c.job == job.number, unused))
