"""The training worker's role: take jobs when woken, and sweep for those that were dropped."""

import logging
import queue
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from pgengine.search import RUNGS
from pgengine_server import logs
from pgengine_server.advancing import advance
from pgengine_server.settings import Settings
from pgengine_server.store import Database, Unavailable, experiments, jobs, leases
from pgengine_server.store.errors import Fenced, NotFound
from pgengine_server.store.jobs import Job
from pgengine_server.store.wakeups import Wakeups
from pgengine_server.worker.courier import Courier
from pgengine_server.worker.housekeeper import Housekeeper
from pgengine_server.worker.step_counter import StepCounter
from pgengine_server.worker.supervisor import Supervisor
from pgengine_server.worker.trainer_process import TrainerProcess

log = logging.getLogger(__name__)

_LONGEST_BACKOFF_SECONDS = 30
_TRIAL_POLL_SECONDS = 0.2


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
        self._courier, self._steps = Courier(db, settings, stopping), StepCounter(db)
        self._housekeeper = Housekeeper(db, settings)
        # Sampling a trial may take seconds, for which the sweep must not fall silent.
        self._tender = ThreadPoolExecutor(1)
        self._tending: Future[int] | None = None

    def task(self, *_: str) -> None:
        """Run queued jobs until there is none. A wake-up names no job, so any one will do for any other."""
        deadline = time.monotonic() + self._settings.task_seconds
        trainer = self._idle.get()
        try:
            while not self._stopping.is_set() and time.monotonic() < deadline:
                lease = leases.claim(self._db, self._settings, self._worker_id)
                if lease:
                    with logs.bound(job_id=lease.job.id, worker_id=self._worker_id):
                        self._run(lease, trainer, deadline)
                    self._courier.look()
                    if lease.job.experiment_id and not self._stopping.is_set():
                        self._advance([lease.job.experiment_id], idle=True)
                elif not self._advance(experiments.running(self._db), idle=True):
                    return
        except Unavailable as error:
            log.warning("%s; a job in hand will be recovered when its lease expires", error)
            return  # the sweep wakes a worker once the database is back
        finally:
            self._idle.put(trainer)
        self._wakeups.training()

    def sweep(self) -> None:
        for job in leases.recover(self._db, self._settings):
            _log(job)
        self._wake_for_forgotten()
        self._courier.look()
        self._steps.flush()
        if (not self._tending or self._tending.done()) and (running := experiments.running(self._db)):
            self._tending = self._tender.submit(self._advance, running, idle=not self._idle.empty())
        self._housekeeper.look()

    def close(self) -> None:
        self._tender.shutdown()
        for trainer in self._trainers:
            trainer.close()
        self._wakeups.close()
        with suppress(Unavailable):
            self._steps.flush()

    def _run(self, lease: leases.Lease, trainer: TrainerProcess, deadline: float) -> None:
        _log(lease.job)
        over, lease.count = threading.Event(), self._steps.add
        if lease.job.experiment_id:
            threading.Thread(target=self._follow_trial, args=(lease.job, over), daemon=True).start()
        try:
            _log(Supervisor(lease, trainer, self._stopping, deadline).run())
        except (Fenced, NotFound):
            log.info("%s was cancelled, deleted or given to another worker", lease.job.id)
        finally:
            over.set()
            trainer.reset(restart=not self._stopping.is_set())

    def _follow_trial(self, job: Job, over: threading.Event) -> None:
        """Has it judged at each rung: many a trial would be over before the next sweep could prune it."""
        rung = 0
        with suppress(NotFound, Unavailable):
            while job.experiment_id and not over.wait(_TRIAL_POLL_SECONDS):
                before, rung = rung, jobs.get(self._db, job.id).steps * RUNGS // job.total_steps
                if rung > before:
                    self._advance([job.experiment_id], idle=False)

    def _advance(self, experiment_ids: list[str], *, idle: bool) -> int:
        """How many jobs that has queued. A fault in one experiment holds up no other, and no job."""
        queued = 0
        for experiment_id in experiment_ids:
            try:
                queued += advance(self._db, self._wakeups, experiment_id, idle=idle and not queued)
            except Unavailable as error:
                log.warning("%s", error)
                break
            except Exception:
                log.exception("could not advance the experiment", extra={"experiment_id": experiment_id})
        return queued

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
    fields = {"job_id": job.id, "experiment_id": job.experiment_id, "status": job.status}
    log.info("%s at step %d%s", job.status, job.steps, f": {cause}" if cause else "", extra=fields)
