"""Adds a worker's steps to a total that, unlike the sum over jobs, never falls when one is deleted or goes back."""

from collections import deque

from pgengine_server.store import Database, metrics


class StepCounter:
    """Any thread may `add`, and one at a time may `flush`."""

    def __init__(self, db: Database) -> None:
        self._db, self._unwritten = db, deque[int]()
        self.add = self._unwritten.append

    def flush(self) -> None:
        """What the database refuses is dropped, since it may have been written after all."""
        if steps := sum(self._unwritten.popleft() for _ in range(len(self._unwritten))):
            metrics.add_steps(self._db, steps)
