"""The training worker's role: take jobs when woken, and sweep for those that were dropped."""

import logging
import queue
import threading
import time

from pgengine_server.settings import Settings
from pgengine_server.store import Database, Unavailable, datasets, leases
from pgengine_server.store.errors import Fenced, NotFound
from pgengine_server.store.jobs import Job
from pgengine_server.store.wakeups import Wakeups
from pgengine_server.worker.supervisor import Supervisor
from pgengine_server.worker.trainer_process import TrainerProcess

log = logging.getLogger(__name__)

_LONGEST_BACKOFF_SECONDS = 30


class Training:
    def __init__(
        self, db: Database, settings: Settings, worker_id: str, concurrency: int, stopping: threading.Event
    ) -> None:
        self._db, self._settings, self._worker_id, self._stopping = db, settings, worker_id, stopping
        self._wakeups = Wakeups(settings)
        self._trainers = [TrainerProcess(settings) for _ in range(concurrency)]
        self._idle = queue.LifoQueue[TrainerProcess]()
        for trainer in self._trainers:
            self._idle.put(trainer)
        self._woken_for: list[str] = []
        self._backoff = self._next_wake = 0.0

    def task(self, *_: str) -> None:
        """Run queued jobs until there is none. A wake-up names no job, so any one will do for any other."""
        deadline = time.monotonic() + self._settings.task_seconds
        trainer = self._idle.get()
        try:
            while not self._stopping.is_set() and time.monotonic() < deadline:
                lease = leases.claim(self._db, self._settings, self._worker_id)
                if lease is None:
                    return
                self._run(lease, trainer, deadline)
        except Unavailable as error:
            log.warning("%s; a job in hand will be recovered when its lease expires", error)
        finally:
            self._idle.put(trainer)
        self._wakeups.training()

    def sweep(self) -> None:
        for job in leases.recover(self._db, self._settings):
            _log(job)
        self._wake_for_forgotten()
        datasets.purge(self._db)
        self._db.shrink()

    def close(self) -> None:
        for trainer in self._trainers:
            trainer.close()
        self._wakeups.close()

    def _run(self, lease: leases.Lease, trainer: TrainerProcess, deadline: float) -> None:
        _log(lease.job)
        try:
            _log(Supervisor(lease, trainer, self._stopping, deadline).run())
        except (Fenced, NotFound):
            log.info("%s was cancelled, deleted or given to another worker", lease.job.id)
        finally:
            trainer.reset(restart=not self._stopping.is_set())

    def _wake_for_forgotten(self) -> None:
        """A job that waits while a trainer idles has lost its wake-up. Send another, less often while that fails."""
        idle = self._idle.qsize()
        waiting = leases.waiting(self._db, seconds=0, most=idle) if idle else []
        if waiting != self._woken_for:
            self._woken_for, self._backoff, self._next_wake = waiting, 1, 0
        if waiting and time.monotonic() >= self._next_wake:
            all(self._wakeups.training() for _ in waiting)  # stops at the first failure
            self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF_SECONDS)
            self._next_wake = time.monotonic() + self._backoff


def _log(job: Job) -> None:
    cause = job.error["message"] if job.error else job.status_reason
    log.info("%s %s at step %d%s", job.id, job.status, job.steps, f": {cause}" if cause else "")
