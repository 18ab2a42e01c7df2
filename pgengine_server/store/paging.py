"""The cursors of lists."""

from pgengine.errors import InvalidInput


def position(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise InvalidInput.of("cursor", "expected the next_cursor of an earlier page")
    return int(cursor)
