"""The numbers that describe the whole deployment."""

from typing import NamedTuple

import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.tables.core import jobs
from pgengine_server.store.tables.experiments import totals
from pgengine_server.store.tables.webhooks import deliveries


class Counts(NamedTuple):
    jobs: dict[str, int]
    """By status."""
    queue_depth: int
    longest_wait_seconds: float
    steps: int
    pending_deliveries: int


def read(db: Database) -> Counts:
    """From indexes alone."""
    by_status = sa.select(jobs.c.status, sa.func.count()).group_by(jobs.c.status)
    line = sa.select(sa.func.count(jobs.c.queued_at), sa.func.min(jobs.c.queued_at), db.now())
    pending = sa.select(sa.func.count()).where(deliveries.c.next_attempt_at.is_not(None))
    with db.read() as connection:
        depth, oldest, now = connection.execute(line.where(jobs.c.status == "queued")).one()
        return Counts(
            {row.status: row[1] for row in connection.execute(by_status)},
            depth,
            max(0, (now - oldest).total_seconds()) if oldest else 0,
            connection.scalar(sa.select(totals.c.value).filter_by(name="steps")) or 0,
            connection.execute(pending).scalar_one(),
        )


def add_steps(db: Database, steps: int) -> None:
    insert = db.insert(totals).values(name="steps", value=steps)
    with db.write(durable=False) as connection:
        connection.execute(
            insert.on_conflict_do_update(index_elements=["name"], set_={"value": totals.c.value + steps})
        )
