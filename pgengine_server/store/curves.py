"""Learning curves. Each grows by rising step."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from pgengine_server.store import jobs, levels
from pgengine_server.store.database import Database
from pgengine_server.store.events import NewEvent, show
from pgengine_server.store.levels import LAST_STEP
from pgengine_server.store.reports import Point
from pgengine_server.store.tables import core
from pgengine_server.store.tables.watching import curves, points

MOST_THINNED = 20_000
_PAGE = 2000
_HEADLINES = ("rollout/ep_rew_mean", "rollout/reward_per_step", "eval/score")
"""A job's sparkline is the first of these that it has."""
_SPARKLINE_POINTS = 40
_OF_JOB = sa.select(*curves.c["name", "points", "outline"]).where(curves.c.job == sa.bindparam("job"))
_ADD = points.insert()
_IN_ORDER = levels.between(0).order_by("step").limit(_PAGE)


class CurvePoint(NamedTuple):
    name: str
    step: int
    time: datetime
    value: float | None


class Curve(NamedTuple):
    name: str
    points: int
    last_step: int
    last_value: float | None


class Sparkline(NamedTuple):
    name: str
    steps: list[int]
    values: list[float | None]


class Selection(NamedTuple):
    names: Collection[str] = ()
    """All, if empty."""
    max_points: int | None = None
    """For each curve."""
    min_step: int = 0
    max_step: int = LAST_STEP


class Reading(NamedTuple):
    job_id: str
    job_name: str | None
    last_event: int
    """The points include those of all events up to this one."""
    points: Iterator[CurvePoint]
    """By rising step, read as they are needed."""


def add(db: Database, connection: sa.Connection, job: int, steps: int, new: list[Point]) -> NewEvent:
    rows = [{"job": job, "name": name, "step": step, "time": time, "value": value} for name, step, time, value in new]
    if rows:
        connection.execute(_ADD, rows)
        connection.execute(db.statement(_put_summary), list(_summaries(connection, job, new)))
    return "metrics", {"steps": steps, "points": show(new)}


def _summaries(connection: sa.Connection, job: int, new: list[Point]) -> Iterator[dict[str, Any]]:
    """Grows the levels of each curve that has new points, and gives its row."""
    added = defaultdict(list)
    for name, step, _, value in new:
        added[name].append((step, value))
    known = {name: (size, outline) for name, size, outline in connection.execute(_OF_JOB, {"job": job})}
    for name, pairs in added.items():
        size, outline = known.get(name, (0, []))
        levels.grow(connection, job, name, size, size + len(pairs))
        outline = levels.thin(outline + pairs, _outline_size(name))
        yield {"job": job, "name": name, "points": size + len(pairs), "outline": outline}


def _put_summary(db: Database) -> sa.Executable:
    """SQLAlchemy sends the rows of an upsert as one statement only if it returns something."""
    return db.upsert(curves, "points", "outline").returning(curves.c.job)


def rewind(connection: sa.Connection, job: int, last_kept: int) -> None:
    for name, size, _ in connection.execute(_OF_JOB, {"job": job}).all():
        lost = points.delete().filter_by(job=job, name=name).where(points.c.step > last_kept)
        left = size - connection.execute(lost).rowcount
        levels.shrink(connection, job, name, size, left)
        if not left:
            connection.execute(curves.delete().filter_by(job=job, name=name))
        elif left < size:
            kept = levels.thinned(connection, job, name, left, _outline_size(name))
            outline = [(step, value) for step, _, value in kept]
            connection.execute(curves.update().filter_by(job=job, name=name).values(points=left, outline=outline))


def _outline_size(name: str) -> int:
    return _SPARKLINE_POINTS if name in _HEADLINES else 1


def listed(db: Database, job_id: str) -> list[Curve]:
    with db.read() as connection:
        rows = connection.execute(_OF_JOB, {"job": jobs.find(connection, job_id).number})
        return sorted(Curve(name, size, *outline[-1]) for name, size, outline in rows)


def sparklines(db: Database, job_ids: Collection[str]) -> dict[str, Sparkline]:
    query = sa.select(core.jobs.c.id, curves.c.name, curves.c.outline).join_from(core.jobs, curves)
    with db.read() as connection:
        rows = connection.execute(query.where(core.jobs.c.id.in_(job_ids), curves.c.name.in_(_HEADLINES))).all()
    rows = sorted(rows, key=lambda row: -_HEADLINES.index(row.name))
    return {id_: Sparkline(name, [p[0] for p in outline], [p[1] for p in outline]) for id_, name, outline in rows}


def reading(db: Database, job_id: str, selection: Selection) -> Reading:
    with db.read() as connection:
        job = jobs.find(connection, job_id)
        sizes = {name: size for name, size, _ in connection.execute(_OF_JOB, {"job": job.number})}
    wanted = [name for name in sizes if not selection.names or name in selection.names]
    merged = heapq.merge(*(_points(db, job.number, name, sizes[name], selection) for name in wanted))
    found = (CurvePoint(name, step, datetime.fromtimestamp(time, UTC), value) for step, name, time, value in merged)
    return Reading(job.id, job.name, job.last_event, found)


def read(db: Database, job_id: str, names: Collection[str] = (), max_points: int | None = None) -> list[CurvePoint]:
    """The named curves (or all), by rising step, each thinned to `max_points`."""
    return list(reading(db, job_id, Selection(names, max_points)).points)


def _points(db: Database, job: int, name: str, size: int, selection: Selection) -> Iterable[tuple[Any, ...]]:
    """Holds no connection between pages, since whoever reads them may be slow."""
    _, most, low, high = selection
    if most and (size > most or most <= MOST_THINNED):  # even a short curve may have grown since it was counted
        with db.read() as connection:
            rows = levels.thinned(connection, job, name, size, min(most, MOST_THINNED), low, high)
        yield from ((step, name, time, value) for step, time, value in rows)
        return
    for _ in range(0, size, _PAGE):
        with db.read() as connection:
            rows = connection.execute(_IN_ORDER, {"job": job, "name": name, "low": low, "high": high}).all()
        yield from ((step, name, time, value) for step, time, value in rows)
        if len(rows) < _PAGE:
            return
        low = rows[-1].step + 1
