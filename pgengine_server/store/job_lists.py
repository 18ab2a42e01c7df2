"""Lists of jobs."""

import base64
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, get_args

import sqlalchemy as sa
from pydantic import AwareDatetime, Field, FiniteFloat, TypeAdapter

from pgengine.errors import InvalidInput
from pgengine_server.store.database import Database
from pgengine_server.store.jobs import Job, Status, snapshot
from pgengine_server.store.paging import Page, cut
from pgengine_server.store.tables.columns import Text, clean
from pgengine_server.store.tables.core import jobs

Sort = Literal["created", "finished", "name", "algorithm", "environment", "status", "score", "steps", "progress"]
Order = Literal["desc", "asc"]

_Whole = Annotated[int, Field(ge=0, lt=2**63)]
_Time = Annotated[AwareDatetime, Field(gt=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))]
_LIVELINESS = ("cancelled", "failed", "succeeded", "paused", "queued", "running")
_KEYS: dict[Sort, tuple[sa.ColumnElement[Any], Any]] = {
    "created": (jobs.c.number, _Whole),
    "finished": (jobs.c.finished_at, _Time),
    "name": (sa.func.lower(jobs.c.name, type_=Text), str),
    "algorithm": (jobs.c.algorithm, str),
    "environment": (sa.func.lower(jobs.c.environment, type_=Text), str),
    "status": (sa.case({name: rank for rank, name in enumerate(_LIVELINESS)}, value=jobs.c.status), _Whole),
    "score": (jobs.c.evaluation["score"].as_float(), FiniteFloat),
    "steps": (jobs.c.steps, _Whole),
    "progress": (sa.cast(jobs.c.steps, sa.Double) / sa.cast(jobs.c.total_steps, sa.Double), FiniteFloat),
}
_WITHOUT_RESULT = [sa.null().label("result") if column.name == "result" else column for column in jobs.c]
_SEARCHED = sa.func.coalesce(jobs.c.name, "") + " " + sa.func.coalesce(jobs.c.environment, "")
_SEARCHED += " " + sa.func.coalesce(jobs.c.algorithm, jobs.c.kind)


@dataclass(frozen=True)
class Filter:
    q: str = ""
    ids: Collection[str] = ()
    kind: str | None = None
    algorithm: str | None = None
    environment: str | None = None
    experiment_id: str | None = None

    def conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        if self.ids:
            yield jobs.c.id.in_(self.ids)
        for name in ("kind", "algorithm", "environment", "experiment_id"):
            if (value := getattr(self, name)) is not None:
                yield jobs.c[name] == value
        for word in dict.fromkeys(clean(self.q).split()):
            # Only an id's start counts: "a2c" or "100" would turn up inside many.
            yield _holds(word) | jobs.c.id.startswith(word, autoescape=True) if word[:4] == "job_" else _holds(word)


def page(
    db: Database,
    *,
    limit: int = 100,
    cursor: str | None = None,
    sort: Sort = "created",
    order: Order = "desc",
    status: Collection[Status] = (),
    **filters: Any,
) -> Page[Job]:
    """Jobs without their results, which may be large. Nulls come last, and ties by age. `filters` are a Filter's."""
    key, kind = _KEYS[sort]
    cursors = _cursors(kind)
    direction, past = (sa.desc, sa.sql.operators.lt) if order == "desc" else (sa.asc, sa.sql.operators.gt)
    ordering = [direction(jobs.c.number)]
    if sort != "created":
        ordering.insert(0, direction(key).nulls_last())
    query = sa.select(*_WITHOUT_RESULT, key.label("sort_key")).where(*Filter(**filters).conditions())
    if status:
        query = query.where(jobs.c.status.in_(status))
    if cursor is not None:
        try:
            made_for, value, number = cursors.validate_json(base64.urlsafe_b64decode(cursor))
        except ValueError:
            made_for = ""
        if made_for != f"{sort} {order}":
            raise InvalidInput.of("cursor", "expected the next_cursor of an earlier page with this sort and order")
        later = past(jobs.c.number, number)
        if value is None:
            later &= key.is_(None)
        elif sort != "created":
            bound = sa.literal(value, sa.BigInteger if kind is _Whole else key.type)
            later = past(key, bound) | ((key == bound) & later) | key.is_(None)
        query = query.where(later)
    with db.read() as connection:
        rows: Sequence[Any] = connection.execute(query.order_by(*ordering).limit(limit + 1)).all()

    def cursor_at(last: Any) -> str:
        return base64.urlsafe_b64encode(cursors.dump_json((f"{sort} {order}", last.sort_key, last.number))).decode()

    found = cut(rows, limit, cursor_at)
    return Page(list(map(snapshot, found.data)), found.next_cursor)


def counts(db: Database, **filters: Any) -> dict[Status, int]:
    query = sa.select(jobs.c.status, sa.func.count()).where(*Filter(**filters).conditions()).group_by(jobs.c.status)
    with db.read() as connection:
        return dict.fromkeys(get_args(Status), 0) | {row[0]: row[1] for row in connection.execute(query)}


@cache
def _cursors(kind: Any) -> TypeAdapter[tuple[str, Any, int]]:
    return TypeAdapter(tuple[str, kind | None, _Whole])


def _holds(word: str) -> sa.ColumnElement[bool]:
    if word.isascii():
        return _SEARCHED.icontains(word, autoescape=True)
    # Other letters have no case to SQLite, nor to PostgreSQL in the C locale.
    cases = ({case for case in (char, char.lower(), char.upper()) if len(case) == 1} for char in word)
    return _SEARCHED.regexp_match("".join(f"[{re.escape(''.join(each))}]" for each in cases))
