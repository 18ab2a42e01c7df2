"""A job's events, numbered from 1. Every change to a job makes one.

status      {status, status_reason, steps, total_steps, error}
metrics     {steps, points: [{name, step, time, value}]}
checkpoint  {id, step, evaluation, best}
rewind      {step}: forget the points and checkpoints past this step

An old `metrics` event is stored as a `span` of the curves, from which it is made again, or deleted if it has no points.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import orjson
import sqlalchemy as sa

from pgengine_server.store.database import Database
from pgengine_server.store.tables.core import jobs
from pgengine_server.store.tables.watching import REPEATS_THE_CURVES, curves, events, points

EventType = Literal["status", "metrics", "checkpoint", "rewind"]
NewEvent = tuple[EventType, dict[str, Any]]
BATCH = 100
_TRIMMED_AT_ONCE = 500
_STEP = itemgetter("step")
_RANGES_PER_QUERY = 250  # SQLite limits the depth of an expression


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


def show(new: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    """Points, each a name, step, Unix time and value, as a `metrics` event has them."""
    times = {time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S.%fZ}" for time in {row[2] for row in new}}
    return [{"name": name, "step": step, "time": times[time], "value": value} for name, step, time, value in new]


def add(db: Database, connection: sa.Connection, job: int, first: int, news: Sequence[NewEvent]) -> None:
    rows = [{"job": job, "number": n, "type": kind, "data": data} for n, (kind, data) in enumerate(news, first)]
    connection.execute(db.statement(_insert), rows)


def after(db: Database, job_id: str, number: int = 0, limit: int = 200) -> list[Event]:
    """The next events; none if the job is gone."""
    with db.read() as connection:
        job = connection.scalar(sa.select(jobs.c.number).where(jobs.c.id == job_id))
        return _after(connection, job, number, limit) if job else []


def unfinished(db: Database, job_ids: Collection[str]) -> dict[str, bool]:
    """True for each of the jobs that is there and has not ended."""
    query = sa.select(jobs.c.id).where(jobs.c.id.in_(job_ids), jobs.c.finished_at.is_(None))
    with db.read() as connection:
        return dict.fromkeys(connection.scalars(query), True)


def following(db: Database, places: Collection[Place]) -> dict[Place, Batch]:
    """What comes next at each place, in two queries for all that are recent. Places with nothing new are left out."""
    heads = sa.select(*jobs.c["id", "number", "last_event", "finished_at"])
    with db.read() as connection:
        found = {row.id: row for row in connection.execute(heads.where(jobs.c.id.in_({id_ for id_, _ in places})))}
        wanted = {
            place: range(place.sent + 1, min(place.sent + BATCH, job.last_event) + 1)
            for place in places
            if (job := found.get(place.job_id))
        }
        ranges = [
            (events.c.job == found[place.job_id].number) & events.c.number.between(numbers[0], numbers[-1])
            for place, numbers in wanted.items()
            if numbers
        ]
        query = sa.select(events.c.job, events.c.number, events.c.type, sa.cast(events.c.data, sa.Text))
        read = {
            (job, number): (number, kind, data)
            for start in range(0, len(ranges), _RANGES_PER_QUERY)
            for job, number, kind, data in connection.execute(
                query.where(sa.or_(*ranges[start : start + _RANGES_PER_QUERY]), events.c.type != "span")
            )
        }
        batches = {place: Batch([], True) for place in places if place not in wanted}
        for place, numbers in wanted.items():
            job = found[place.job_id]
            batch = [read[key] for number in numbers if (key := (job.number, number)) in read]
            if len(batch) < len(numbers):  # some have been trimmed
                older = _after(connection, job.number, place.sent, BATCH)
                batch = [(event.number, event.type, orjson.dumps(event.data).decode()) for event in older]
            final = job.finished_at is not None and (batch[-1][0] if batch else place.sent) == job.last_event
            if batch or final:
                batches[place] = Batch(batch, final)
    return batches


def trim(db: Database, seconds: float) -> bool:
    """Takes the points out of some of the `metrics` events that are older than that. False if there are none."""
    old = sa.select(*events.c["job", "number", "data"]).where(REPEATS_THE_CURVES, events.c.time < db.now(-seconds))
    with db.read() as connection:
        rows = connection.execute(old.order_by(events.c.time).limit(_TRIMMED_AT_ONCE)).all()
    by_job = defaultdict[int, list[dict[str, Any]]](list)
    for job, number, data in rows:
        by_job[job].append({"numbered": number, "data": _span(data)})
    for job, spans in by_job.items():
        with db.write(durable=False) as connection:
            last = connection.scalar(sa.select(jobs.c.last_event).filter_by(number=job).with_for_update(key_share=True))
            one = (events.c.job == job) & (events.c.number == sa.bindparam("numbered"))
            connection.execute(events.update().where(one).values(type="span"), spans)
            empty = [each["numbered"] for each in spans if not each["data"]["span"] and each["numbered"] != last]
            connection.execute(events.delete().where(events.c.job == job, events.c.number.in_(empty)))
    return bool(rows)


def _insert(db: Database) -> sa.Executable:
    return events.insert().values(time=db.now())


def _span(data: dict[str, Any]) -> dict[str, Any]:
    """Two events may have points of the same step, as may a run and its repeat after a crash, but not at one time."""
    steps, times = ([point[key] for point in data["points"]] for key in ("step", "time"))
    return {"steps": data["steps"], "span": steps and [min(steps), max(steps), min(times), max(times)]}


def _after(connection: sa.Connection, job: int, number: int, limit: int) -> list[Event]:
    query = sa.select(*events.c["number", "type", "data", "time"]).filter_by(job=job).order_by(events.c.number)
    rows = connection.execute(query.where(events.c.number > min(number, 2**63 - 1)).limit(limit)).all()
    spans, known = [row.data["span"] for row in rows if row.type == "span" and row.data["span"]], []
    if spans:
        names = sa.select(curves.c.name).filter_by(job=job)
        within = points.c.step.between(min(span[0] for span in spans), max(span[1] for span in spans))
        found = sa.select(*points.c["name", "step", "time", "value"]).filter_by(job=job)
        known = show(connection.execute(found.where(points.c.name.in_(names), within).order_by("step", "name")).all())

    def metrics(steps: int, span: list[Any]) -> dict[str, Any]:
        low, high, first, last = span or (0, -1, "", "")
        near = known[bisect_left(known, low, key=_STEP) : bisect_right(known, high, key=_STEP)]
        return {"steps": steps, "points": [point for point in near if first <= point["time"] <= last]}

    return [
        Event(row.number, "metrics", metrics(**row.data), row.time) if row.type == "span" else Event(*row)
        for row in rows
    ]
