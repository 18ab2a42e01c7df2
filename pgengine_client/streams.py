"""Server-sent events."""

import json
from collections.abc import Iterable, Iterator
from typing import Any


def parse_events(chunks: Iterable[bytes]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each event's id (which may be empty), type and data."""
    # Split as bytes: the lines of decoded text would also break at separators such as U+2028 inside the data.
    pending = b""
    for chunk in chunks:
        *blocks, pending = (pending + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
            if b"data" in fields:
                yield fields.get(b"id", b"").decode(), fields[b"event"].decode(), json.loads(fields[b"data"])
