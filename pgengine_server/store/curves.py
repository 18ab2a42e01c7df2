"""Learning curves."""

import itertools
import math
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from pgengine_server.store import jobs
from pgengine_server.store.database import Database
from pgengine_server.store.events import NewEvent
from pgengine_server.store.tables.watching import points


class CurvePoint(NamedTuple):
    name: str
    step: int
    time: datetime
    value: float | None


def add(connection: sa.Connection, job: int, steps: int, new: list[tuple[str, int, float, float | None]]) -> NewEvent:
    rows = [{"job": job, "name": name, "step": step, "time": time, "value": value} for name, step, time, value in new]
    if rows:
        connection.execute(points.insert(), rows)
    times = {time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S.%fZ}" for time in {row[2] for row in new}}
    shown = [{"name": name, "step": step, "time": times[time], "value": value} for name, step, time, value in new]
    return "metrics", {"steps": steps, "points": shown}


def rewind(connection: sa.Connection, job: int, last_kept: int) -> None:
    connection.execute(points.delete().where(points.c.job == job, points.c.step > last_kept))


def read(db: Database, job_id: str, names: Collection[str] = (), max_points: int | None = None) -> list[CurvePoint]:
    """The named curves (or all), by rising step, each thinned to `max_points`."""
    query = sa.select(*points.c["name", "step", "time", "value"]).order_by(points.c.name, points.c.step)
    if names:
        query = query.where(points.c.name.in_(names))
    kept: list[Any] = []
    with db.read() as connection:
        rows = connection.execute(query.where(points.c.job == jobs.find(connection, job_id).number))
        for _, group in itertools.groupby(rows, attrgetter("name")):
            curve = list(group)
            kept += (curve[index] for index in thin([row.value for row in curve], max_points or len(curve)))
    kept.sort(key=attrgetter("step", "name"))
    return [CurvePoint(name, step, datetime.fromtimestamp(time, UTC), value) for name, step, time, value in kept]


def thin(values: Sequence[float | None], most: int) -> Sequence[int]:
    """At most `most` indices: the two ends, and the lowest and highest value of each stretch between them.

    A missing value was NaN or infinite, and counts as the highest.
    """
    last = len(values) - 1
    if last < most:
        return range(len(values))
    if most == 1:
        return [last]
    height = [math.inf if value is None else value for value in values]
    stretches = (most - 2) // 2
    kept = {0, last}
    for stretch in range(stretches):
        indices = range(1 + stretch * (last - 1) // stretches, 1 + (stretch + 1) * (last - 1) // stretches)
        kept |= {min(indices, key=height.__getitem__), max(indices, key=height.__getitem__)}
    return sorted(kept)
