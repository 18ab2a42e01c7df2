"""Which jobs have changed or gone since a moment, for one stream about all of them.

A change is stamped with a revision. SQLite has one writer at a time, so a counter will do. On PostgreSQL a lower number
may commit after a higher one, so the revision is the transaction's id, and a moment also lists those still open.
"""

import re
from typing import NamedTuple, Self

import sqlalchemy as sa

from pgengine.errors import InvalidInput
from pgengine_server.store.database import Database
from pgengine_server.store.tables.watching import changes

MOST = 1000
"""A reader that is more jobs behind than this starts afresh, so no more deletions need be remembered."""
_COUNTER = "(SELECT coalesce(max(revision), 0) + 1 FROM changes)"
_MARK = {
    is_sqlite: sa.text(
        f"INSERT INTO changes (job_id, revision, deleted) VALUES (:job_id, {revision}, :deleted)"
        " ON CONFLICT (job_id) DO UPDATE SET revision = excluded.revision, deleted = excluded.deleted"
    )
    for is_sqlite, revision in ((True, _COUNTER), (False, "pg_current_xact_id()::text::bigint"))
}


class Moment(NamedTuple):
    next: int
    """The first revision that was yet to come."""
    open: tuple[int, ...] = ()
    """Earlier ones that had not been committed."""

    def __str__(self) -> str:
        return "-".join(map(str, (self.next, *self.open)))

    @classmethod
    def parse(cls, text: str, field: str) -> Self:
        if not re.fullmatch(r"[0-9]{1,18}(-[0-9]{1,18}){0,5000}", text):
            raise InvalidInput.of(field, "expected the id of an earlier event of this stream")
        first, *rest = map(int, text.split("-"))
        return cls(first, tuple(rest))


def mark(db: Database, connection: sa.Connection, job_id: str, *, deleted: bool = False) -> None:
    connection.execute(_MARK[db.is_sqlite], {"job_id": job_id, "deleted": deleted})
    if deleted:
        gone = changes.c.deleted == sa.true()
        oldest = sa.select(changes.c.revision).where(gone).order_by(changes.c.revision.desc()).offset(MOST).limit(1)
        connection.execute(changes.delete().where(gone, changes.c.revision < oldest.scalar_subquery()))


def drop_foreign(db: Database) -> None:
    """A dump brings revisions from another server's future, beside which every new deletion would look the oldest."""
    if not db.is_sqlite:
        with db.write(durable=False) as connection:
            upcoming = "(SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint)"
            future = f"SELECT job_id FROM changes WHERE revision >= {upcoming} FOR UPDATE SKIP LOCKED"
            connection.exec_driver_sql(f"DELETE FROM changes WHERE job_id IN ({future})")


def now(db: Database) -> Moment:
    with db.read() as connection:
        if db.is_sqlite:
            return Moment(connection.exec_driver_sql(f"SELECT {_COUNTER}").scalar_one())
        _, upcoming, running = connection.exec_driver_sql("SELECT pg_current_snapshot()::text").scalar_one().split(":")
    return Moment(int(upcoming), tuple(int(each) for each in running.split(",") if each))


def between(db: Database, then: Moment, until: Moment) -> list[str] | None:
    """The ids of the jobs that changed, oldest change first; None if there are too many, or `then` is not ours.

    A job that has changed again since `until` is left to the next call.
    """
    if then == until:
        return []
    if then.next > until.next:
        return None
    revision = changes.c.revision
    query = sa.select(changes.c.job_id).where(revision.between(then.next, until.next - 1) | revision.in_(then.open))
    with db.read() as connection:
        found = list(connection.scalars(query.order_by(revision).limit(MOST + 1)))
    return found if len(found) <= MOST else None
