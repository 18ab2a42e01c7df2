"""Lists a page at a time. A cursor is the key of a page's last row, so rows that come and go shift nothing."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from pgengine.errors import InvalidInput

T = TypeVar("T")
_Query = TypeVar("_Query", bound=sa.Select[*tuple[Any, ...]])


class Page(NamedTuple, Generic[T]):
    data: list[T]
    next_cursor: str | None


def window(query: _Query, key: sa.Column[int], limit: int, cursor: str | None, *, rising: bool = False) -> _Query:
    """The rows after `cursor`, and one more than `limit`, by which `cut` knows that another page follows."""
    if cursor is not None:
        query = query.where(key > position(cursor) if rising else key < position(cursor))
    return query.order_by(key if rising else key.desc()).limit(limit + 1)


def cut(found: Sequence[T], limit: int, key: Callable[[T], object]) -> Page[T]:
    return Page(list(found[:limit]), str(key(found[limit - 1])) if len(found) > limit else None)


def position(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise bad_cursor()
    return int(cursor)


def bad_cursor() -> InvalidInput:
    return InvalidInput.of("cursor", "expected the next_cursor of an earlier page")
