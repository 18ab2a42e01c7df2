"""Policies and trainer states, in chunks: both databases cap a value's size, and a long write blocks SQLite."""

from typing import Any

import sqlalchemy as sa

from pgengine_server.store.tables import checkpoints, chunks

CHUNK_BYTES = 4 * 2**20


def inputs(job_id: str) -> tuple[str, str]:
    """The names of the policy that a job was given, and of its environment's kwargs if they are large."""
    return f"policy_{job_id}", f"kwargs_{job_id}"


def split(data: bytes, **key: object) -> list[dict[str, Any]]:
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


def drop(connection: sa.Connection, blob: str) -> None:
    connection.execute(chunks.delete().where(chunks.c.blob == blob))


def drop_unpublished(connection: sa.Connection, job: sa.Row[Any]) -> None:
    """Remove what a worker had uploaded when it lost the job."""
    policies = sa.select(checkpoints.c.id).where(checkpoints.c.job == job.number)
    unused = chunks.c.blob.is_distinct_from(job.state_blob) & chunks.c.blob.not_in(policies)
    unused &= chunks.c.blob.not_in(inputs(job.id))
    connection.execute(chunks.delete().where(chunks.c.job == job.number, unused))
