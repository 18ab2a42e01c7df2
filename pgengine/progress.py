"""A count of work done in this process, by which a supervisor tells a slow iteration from a hung one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ticks = 0


def tick() -> None:
    global _ticks
    _ticks += 1


def ticks() -> int:
    return _ticks


@contextmanager
def ticking() -> Iterator[None]:
    """Around a call that cannot tick, may rightly take long, and has timeouts of its own."""
    over = threading.Event()

    def keep_ticking() -> None:
        while not over.wait(0.5):
            tick()

    threading.Thread(target=keep_ticking, daemon=True).start()
    try:
        yield
    finally:
        over.set()
