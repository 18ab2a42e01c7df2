"""Thinning a curve in a time that does not depend on its length.

Level 0 is the curve. Each further level holds the lowest and the highest of every 16 points of the one below. It grows
only when that one has another 128, so a job of the usual 100 points pays nothing.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from operator import itemgetter
from typing import Any, TypeVar

import sqlalchemy as sa

from pgengine_server.store.tables.watching import peaks, points

Point = TypeVar("Point", bound=Sequence[Any])
"""The step first and the value last."""
Row = sa.Row[int, float, float | None]
LAST_STEP = 2**63 - 1
_BLOCK, _BATCH = 16, 128
_step = itemgetter(0)


def thin(curve: Sequence[Point], most: int) -> Sequence[Point]:
    """At most `most` points: the two ends, and the lowest and highest in each of equal stretches of steps."""
    if len(curve) <= most:
        return curve
    if most < 4:
        return [curve[0], curve[-1]][-most:]
    first, span, stretches, last = curve[0][0], curve[-1][0] - curve[0][0], (most - 2) // 2, len(curve) - 1
    edges = [bisect_left(curve, first + span * n // stretches, 1, last, key=_step) for n in range(stretches + 1)]
    kept = (point for start, stop in pairwise(edges) for point in _extremes(curve[start:stop]))
    return [curve[0], *kept, curve[-1]]


def grow(connection: sa.Connection, job: int, name: str, before: int, after: int) -> None:
    """Follow a curve that had `before` points, and has had later ones added."""
    level, own = 0, {"job": job, "name": name}
    while whole := (after // _BATCH - before // _BATCH) * _BATCH:
        rows = _last(connection, own, level, whole + after % _BATCH)[::-1]
        kept = (row for start in range(0, whole, _BLOCK) for row in _extremes(rows[start : start + _BLOCK]))
        level, before, after = level + 1, _above(before), _above(after)
        made = [own | {"level": level, "step": step, "time": time, "value": value} for step, time, value in kept]
        connection.execute(peaks.insert(), made)


def shrink(connection: sa.Connection, job: int, name: str, before: int, after: int) -> None:
    """Follow a curve that had `before` points, and has lost its last ones."""
    level, own = 0, {"job": job, "name": name}
    while lost := _above(before) - _above(after):
        level, before, after = level + 1, _above(before), _above(after)
        first = _last(connection, own, level, lost)[-1].step
        connection.execute(peaks.delete().filter_by(level=level, **own).where(peaks.c.step >= first))


def thinned(
    connection: sa.Connection, job: int, name: str, size: int, most: int, low: int = 0, high: int = LAST_STEP
) -> Sequence[Row]:
    """(step, time, value) of at most `most` points from step `low` to `high`, of a curve that has `size` in all."""
    level, wanted = 0, {"job": job, "name": name, "low": low, "high": high}
    while (size := _above(size)) >= most:
        level += 1
    while level and (low, high) != (0, LAST_STEP) and connection.execute(_count(level), wanted).scalar_one() < most:
        level -= 1
    rows = {row[0]: row for row in connection.execute(_with_ends(level), wanted).all()}
    return thin([rows[step] for step in sorted(rows)], most)


@cache
def between(level: int) -> sa.Select[int, float, float | None]:
    """(step, time, value) of the curve `name` of `job`, from step `low` to `high`."""
    table = peaks if level else points
    query = sa.select(table.c.step, table.c.time, table.c.value).filter_by(
        job=sa.bindparam("job"), name=sa.bindparam("name")
    )
    query = query.where(table.c.step.between(sa.bindparam("low"), sa.bindparam("high")))
    return query.filter_by(level=level) if level else query


@cache
def _count(level: int) -> sa.Select[Any]:
    return sa.select(sa.func.count()).select_from(between(level).subquery())


@cache
def _with_ends(level: int) -> sa.CompoundSelect[int, float, float | None]:
    """A level, and from each below it what that one misses: blocks that the range cuts, and the unfinished batch."""
    ends = (
        between(lower).order_by(order("step")).limit(count).subquery().select()
        for lower in range(level)
        for order, count in ((sa.asc, _BLOCK), (sa.desc, _BATCH + _BLOCK))
    )
    return sa.union_all(between(level), *ends)


def _last(connection: sa.Connection, own: dict[str, Any], level: int, count: int) -> Sequence[Row]:
    query = between(level).order_by(sa.desc("step")).limit(count)
    return connection.execute(query, own | {"low": 0, "high": LAST_STEP}).all()


def _above(size: int) -> int:
    return size // _BATCH * (2 * _BATCH // _BLOCK)


def _extremes(stretch: Sequence[Point]) -> Sequence[Point]:
    """Two points, if there are two. A missing value was NaN or infinite, and counts as the highest."""
    if len(stretch) <= 2:
        return stretch
    heights = [math.inf if (value := point[-1]) is None else value for point in stretch]
    lowest, highest = heights.index(min(heights)), heights.index(max(heights))
    return [stretch[index] for index in (sorted((lowest, highest)) if lowest != highest else (0, -1))]
