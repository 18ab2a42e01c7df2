"""Between a job's simulators and its learner: experience goes one way, and the policy to play the other."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from pgengine_server.store import paging
from pgengine_server.store.database import Database
from pgengine_server.store.errors import NotFound
from pgengine_server.store.jobs import ENDED, Status, find
from pgengine_server.store.paging import Page
from pgengine_server.store.tables.core import jobs
from pgengine_server.store.tables.simulators import experience, feeds, live_policies, simulators

_FETCH_BYTES = 16 * 2**20


class Feed(NamedTuple):
    status: Status
    aside: bool
    """Whether the job stands aside, and has to be put in line again."""
    version: int | None
    """Of the policy to play; None until the job has first run."""
    mode: int
    open: bool
    """Whether the learner has room for more steps."""

    @property
    def ended(self) -> bool:
        return self.status in ENDED


@dataclass(frozen=True)
class Simulator:
    number: int
    copies: int
    steps: int
    connected_at: datetime
    seen_at: datetime


# Built once: a step is mostly these statements.
_JOB, _COUNT = (sa.bindparam(name, type_=sa.BigInteger) for name in ("job_number", "count"))
_FEED = sa.select(
    jobs.c.status,
    (jobs.c.status == "queued") & jobs.c.queued_at.is_(None),
    feeds.c.version,
    feeds.c.mode,
    feeds.c.steps < feeds.c.most_steps,
).join_from(jobs, feeds, isouter=True)
_ONE_FEED = _FEED.where(jobs.c.number == _JOB)
# A deletion locks the job first, so a writer must too. This lock does not hold up the job's worker.
_HELD_FEED = _ONE_FEED.with_for_update(read=True, key_share=True, of=jobs)
_COUNT_ONCE = (
    simulators.update()
    .where(simulators.c.job == _JOB, simulators.c.number == sa.bindparam("simulator"))
    .where(simulators.c.exchanges < sa.bindparam("exchange"))
    .values(exchanges=sa.bindparam("exchange"), steps=simulators.c.steps + _COUNT)
)
# The row's lock numbers chunks in the order in which they become visible.
_NEXT_CHUNK = (
    feeds.update()
    .where(feeds.c.job == _JOB)
    .values(chunks=feeds.c.chunks + 1, steps=feeds.c.steps + _COUNT)
    .returning(feeds.c.chunks)
)


def states(db: Database, job_ids: Collection[str]) -> dict[str, Feed]:
    with db.read() as connection:
        rows = connection.execute(_FEED.add_columns(jobs.c.id).where(jobs.c.id.in_(job_ids)))
        return {row[-1]: Feed(*row[:-1]) for row in rows}


def connect(db: Database, job: int, copies: int) -> int:
    """A new simulator's number. The job must have a feed."""
    with db.write() as connection:  # durably, or a power cut could give the number out again
        connection.execute(_HELD_FEED, {"job_number": job})
        count = feeds.update().where(feeds.c.job == job).values(simulators=feeds.c.simulators + 1)
        number: int | None = connection.scalar(count.returning(feeds.c.simulators))
        if number is None:
            raise _deleted()
        row = {"job": job, "number": number, "copies": copies, "connected_at": db.now(), "seen_at": db.now()}
        connection.execute(simulators.insert().values(row))
    return number


def send(db: Database, job: int, simulator: int | None, exchange: int, count: int, data: bytes) -> Feed:
    """Keep `count` transitions, unless this exchange has been counted before or the job has ended."""
    with db.write(durable=False) if count else db.read() as connection:
        row = connection.execute(_HELD_FEED if count else _ONE_FEED, {"job_number": job}).first()
        if row is None:
            raise _deleted()
        feed, given = Feed(*row), {"job_number": job, "simulator": simulator, "exchange": exchange, "count": count}
        if count and not feed.ended and connection.execute(_COUNT_ONCE.values(seen_at=db.now()), given).rowcount:
            number = connection.scalar(_NEXT_CHUNK, {"job_number": job, "count": count})
            connection.execute(experience.insert(), {"job": job, "number": number, "data": data})
    return feed


def line_up(db: Database, job: int) -> None:
    """End a job's standing aside. The caller then wakes a worker."""
    with db.write(durable=False) as connection:
        aside = jobs.update().filter_by(number=job, status="queued", queued_at=None)
        connection.execute(aside.values(queued_at=db.now()))


def policy(db: Database, job: int) -> bytes:
    with db.read() as connection:
        data: bytes | None = connection.scalar(sa.select(live_policies.c.data).where(live_policies.c.job == job))
    if data is None:
        raise _deleted()
    return data


def fetch(db: Database, job: int, after: int) -> list[bytes]:
    """The next chunks, up to about 16 MiB."""
    later = (experience.c.job == job) & (experience.c.number > after)
    sizes = sa.select(sa.func.length(experience.c.data)).where(later).order_by(experience.c.number).limit(4096)
    with db.read() as connection:
        count = total = 0
        for size in connection.scalars(sizes).all():
            count, total = count + (total < _FETCH_BYTES), total + size
        if not count:
            return []
        query = sa.select(experience.c.data).where(later).order_by(experience.c.number).limit(count)
        return list(connection.scalars(query))


def page(db: Database, job_id: str, *, limit: int = 100, cursor: str | None = None) -> Page[Simulator]:
    """Newest first."""
    query = sa.select(*(simulators.c[field.name] for field in fields(Simulator)))
    with db.read() as connection:
        query = query.filter_by(job=find(connection, job_id).number)
        return paging.read(connection, query, simulators.c.number, limit, cursor).of(Simulator)


# For a lease, inside its transactions.


def offer(db: Database, connection: sa.Connection, job: int, data: bytes, mode: int, most_steps: int) -> None:
    terms: dict[str, Any] = {"mode": mode, "most_steps": most_steps}
    changed = terms | {"version": feeds.c.version + 1}
    feed = db.insert(feeds).values(job=job, **terms)
    connection.execute(feed.on_conflict_do_update(index_elements=["job"], set_=changed))
    connection.execute(db.upsert(live_policies, "data"), {"job": job, "data": data})


def forget(connection: sa.Connection, job: int, through: int) -> None:
    """Drop the chunks that a saved state has taken in."""
    connection.execute(experience.delete().where(experience.c.job == job, experience.c.number <= through))


def _deleted() -> NotFound:
    return NotFound("the job has been deleted")
