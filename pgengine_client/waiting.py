"""Waiting with requests that the server holds open."""

import time
from collections.abc import Iterator

_LONGEST_POLL = 20.0


def polls(timeout: float) -> Iterator[float]:
    """How long to have each request held, until `timeout` seconds are up. There is always one."""
    deadline = time.monotonic() + timeout
    while True:
        yield min(max(deadline - time.monotonic(), 0), _LONGEST_POLL)
        if time.monotonic() >= deadline:
            return
