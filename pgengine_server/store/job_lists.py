"""Lists of jobs."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.jobs import Job, Status, snapshot
from pgengine_server.store.paging import position
from pgengine_server.store.tables.core import jobs


class Page(NamedTuple):
    jobs: list[Job]
    next_cursor: str | None


def page(
    db: Database,
    *,
    limit: int = 100,
    cursor: str | None = None,
    status: Collection[Status] = (),
    kind: str | None = None,
    algorithm: str | None = None,
    environment: str | None = None,
) -> Page:
    """Newest first, and without their results, which may be large."""
    columns = [sa.null().label("result") if column.name == "result" else column for column in jobs.c]
    query = sa.select(*columns).order_by(jobs.c.number.desc()).limit(limit + 1)
    if cursor is not None:
        query = query.where(jobs.c.number < position(cursor))
    if status:
        query = query.where(jobs.c.status.in_(status))
    if kind is not None:
        query = query.where(jobs.c.kind == kind)
    if algorithm is not None:
        query = query.where(jobs.c.algorithm == algorithm)
    if environment is not None:
        query = query.where(jobs.c.environment == environment)
    with db.read() as connection:
        found = [snapshot(row) for row in connection.execute(query)]
    return Page(found[:limit], str(found[limit - 1].number) if len(found) > limit else None)
