"""Lists a page at a time. A cursor is the key of a page's last row, so rows that come and go shift nothing."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import sqlalchemy as sa

from pgengine.errors import InvalidInput

T = TypeVar("T")
U = TypeVar("U")


class Page(NamedTuple, Generic[T]):
    data: list[T]
    next_cursor: str | None

    def of(self, kind: Callable[..., U]) -> "Page[U]":
        """With each row made into a `kind`."""
        rows: list[Any] = self.data
        return Page([kind(*row) for row in rows], self.next_cursor)


def read(
    connection: sa.Connection,
    query: sa.Select[*tuple[Any, ...]],
    key: sa.Column[int],
    limit: int,
    cursor: str | None,
    *,
    rising: bool = False,
) -> Page[sa.Row[*tuple[Any, ...]]]:
    """The rows after `cursor`, by falling `key` unless `rising`."""
    if cursor is not None:
        query = query.where(key > position(cursor) if rising else key < position(cursor))
    rows = connection.execute(query.order_by(key if rising else key.desc()).limit(limit + 1)).all()
    return cut(rows, limit, lambda last: last._mapping[key])


def cut(found: Sequence[T], limit: int, key: Callable[[T], object]) -> Page[T]:
    """`found` has one more than `limit` if another page follows."""
    return Page(list(found[:limit]), str(key(found[limit - 1])) if len(found) > limit else None)


def position(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise bad_cursor()
    return int(cursor)


def bad_cursor() -> InvalidInput:
    return InvalidInput.of("cursor", "expected the next_cursor of an earlier page")
