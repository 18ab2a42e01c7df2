"""Adds a worker's steps to a total that, unlike the sum over jobs, never falls when one is deleted or goes back."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pgengine_server.store import Database, metrics
from pgengine_server.store.jobs import Job


class StepCounter:
    def __init__(self, db: Database) -> None:
        self._db, self._lock = db, threading.Lock()
        self._counted: dict[str, int] = {}

    @contextmanager
    def following(self, job: Job) -> Iterator[None]:
        with self._lock:
            self._counted[job.id] = job.steps
        try:
            yield
        finally:
            self.count(last_of=job.id)

    def count(self, last_of: str = "") -> None:
        with self._lock:
            try:
                if self._counted:
                    self._counted |= metrics.add_steps(self._db, self._counted)
            finally:
                self._counted.pop(last_of, None)
