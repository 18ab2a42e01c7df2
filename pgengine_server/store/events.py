"""A job's events, numbered from 1 without gaps. Every change to a job makes one.

status      {status, status_reason, steps, total_steps, error}
metrics     {steps, points: [{name, step, time, value}]}
checkpoint  {id, step, evaluation, best}
rewind      {step}: forget the points and checkpoints past this step
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.tables.core import jobs
from pgengine_server.store.tables.watching import events

EventType = Literal["status", "metrics", "checkpoint", "rewind"]
NewEvent = tuple[EventType, dict[str, Any]]


@dataclass(frozen=True)
class Event:
    number: int
    type: EventType
    data: dict[str, Any]
    time: datetime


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


def latest(db: Database, job_ids: Collection[str]) -> dict[str, int]:
    """Each job's `last_event`, by which one poll tells which jobs have changed. Deleted jobs are left out."""
    with db.read() as connection:
        rows = connection.execute(sa.select(jobs.c.id, jobs.c.last_event).where(jobs.c.id.in_(job_ids)))
        return {row.id: row.last_event for row in rows}
