"""A job's events, numbered from 1 without gaps. Every change to a job makes one.

status      {status, status_reason, steps, total_steps, error}
metrics     {steps, points: [{name, step, time, value}]}
checkpoint  {id, step, evaluation, best}
rewind      {step}: forget the points and checkpoints past this step
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.tables.core import jobs
from pgengine_server.store.tables.watching import events

EventType = Literal["status", "metrics", "checkpoint", "rewind"]
NewEvent = tuple[EventType, dict[str, Any]]
BATCH = 100
_SPANS_PER_QUERY = 250  # SQLite limits the depth of an expression


@dataclass(frozen=True)
class Event:
    number: int
    type: EventType
    data: dict[str, Any]
    time: datetime


class Place(NamedTuple):
    job_id: str
    sent: int
    """The number of the last event that the reader has."""


class Batch(NamedTuple):
    events: list[tuple[int, EventType, str]]
    """Number, type, and the data as JSON."""
    final: bool
    """Whether the job has ended, or is gone, with nothing after these."""


def after(db: Database, job_id: str, number: int = 0, limit: int = 200) -> list[Event]:
    """The next events; none if the job is gone."""
    query = (
        sa.select(events.c.number, events.c.type, events.c.data, events.c.time)
        .join(jobs)
        .where(jobs.c.id == job_id, events.c.number > min(number, 2**63 - 1))
        .order_by(events.c.number)
        .limit(limit)
    )
    with db.read() as connection:
        return [Event(*row) for row in connection.execute(query)]


def unfinished(db: Database, job_ids: Collection[str]) -> dict[str, bool]:
    """True for each of the jobs that is there and has not ended."""
    query = sa.select(jobs.c.id).where(jobs.c.id.in_(job_ids), jobs.c.finished_at.is_(None))
    with db.read() as connection:
        return dict.fromkeys(connection.scalars(query), True)


def following(db: Database, places: Collection[Place]) -> dict[Place, Batch]:
    """What comes next at each place, in two queries for all. Places with nothing new are left out."""
    heads = sa.select(*jobs.c["id", "number", "last_event", "finished_at"])
    with db.read() as connection:
        found = {row.id: row for row in connection.execute(heads.where(jobs.c.id.in_({id_ for id_, _ in places})))}
        wanted = {
            place: range(place.sent + 1, min(place.sent + BATCH, job.last_event) + 1)
            for place in places
            if (job := found.get(place.job_id))
        }
        spans = [
            (events.c.job == found[place.job_id].number) & events.c.number.between(numbers[0], numbers[-1])
            for place, numbers in wanted.items()
            if numbers
        ]
        query = sa.select(events.c.job, events.c.number, events.c.type, sa.cast(events.c.data, sa.Text))
        read = {
            (job, number): (number, kind, data)
            for start in range(0, len(spans), _SPANS_PER_QUERY)
            for job, number, kind, data in connection.execute(
                query.where(sa.or_(*spans[start : start + _SPANS_PER_QUERY]))
            )
        }
    batches = {place: Batch([], True) for place in places if place not in wanted}
    for place, numbers in wanted.items():
        job = found[place.job_id]
        final = job.finished_at is not None and numbers.stop > job.last_event
        if numbers or final:
            batches[place] = Batch([read[key] for number in numbers if (key := (job.number, number)) in read], final)
    return batches
