"""One turn of one job: hand it to a trainer, record what comes back, and decide when to save and when to stop."""

import threading
import time
from collections.abc import Iterable, Iterator

from pgengine_server.store import Unavailable, leases
from pgengine_server.store.jobs import Job
from pgengine_server.store.leases import Lease, Then
from pgengine_server.store.reports import Failure, NewCheckpoint, Progress
from pgengine_server.worker.feeder import Feeder
from pgengine_server.worker.messages import Message
from pgengine_server.worker.trainer_process import Crashed, TrainerProcess, hung

_POLL_SECONDS = 0.25
_STATE_BYTES_PER_SECOND = 2 * 2**20
"""Spaces out the saves of a large state. A database takes some 100 MiB a second, so they cost about 2%."""
_SHUTDOWN_SECONDS = 20
"""How long a shutdown waits for a safe point before it falls back on the last checkpoint."""
_OVERTIME_SECONDS = 60
"""How long past the end of its task a turn waits for the database."""
_SHUTDOWN = "its worker was shut down"


class Supervisor:
    def __init__(self, lease: Lease, trainer: TrainerProcess, stopping: threading.Event, deadline: float) -> None:
        self._lease, self._trainer, self._stopping, self._deadline = lease, trainer, stopping, deadline
        self._settings = lease.settings
        self._renewed = self._began = self._undisturbed = time.monotonic()
        self._stuck_seconds = 0.0
        """Counts only the time spent listening: neither a frozen worker nor a slow database is the job's fault."""
        lease.patient = lambda: not self._out_of_time() and time.monotonic() < deadline + _OVERTIME_SECONDS
        self._save_due = float("inf")
        self._ticks = -1
        self._pause = False
        self._stop_reason: str | None = None
        self._then: Then = "queue"
        self._feeder, self._saved_at, self._looked = Feeder(lease, trainer), 0.0, 0.0

    def run(self) -> Job:
        """The job as this turn leaves it."""
        try:
            self._trainer.revive()
            while not self._trainer.ready:  # no time limit: the first start on a machine compiles the kernels
                self._trainer.receive(_POLL_SECONDS)
                self._renew()
                if self._pause or self._stopping.is_set():
                    return self._lease.release(None, _SHUTDOWN if self._stopping.is_set() else None)
            self._begin()
            while not (job := self._listen() or self._watch()):
                self._renew()
                self._steer()
            return job
        except Crashed as crash:
            return self._fail(crash.failure)
        except Unavailable:
            return self._lease.release(None, leases.OUTAGE)

    def _begin(self) -> None:
        spec, files = self._lease.inputs()
        files["state"] = self._spacing_saves(files.get("state", ()))
        self._trainer.train(files, job_id=self._lease.job.id, kind=self._lease.job.kind, spec=spec)
        self._began = time.monotonic()

    def _spacing_saves(self, state: Iterable[bytes]) -> Iterator[bytes]:
        """Passes a state on, and plans the next save by its size."""
        size = 0
        for chunk in state:
            size += len(chunk)
            yield chunk
        self._save_due = time.monotonic() + max(self._settings.checkpoint_seconds, size / _STATE_BYTES_PER_SECOND)

    def _listen(self) -> Job | None:
        began, message = time.monotonic(), self._trainer.receive(self._feeder.patience(_POLL_SECONDS))
        self._stuck_seconds += min(time.monotonic() - began, 2 * _POLL_SECONDS)
        if message is None:
            self._lease.patiently(self._feeder.feed)
        elif message.type == "report":
            return self._record(message)
        elif message.type != "ticks":
            self._feeder.hear(message)
        elif message.fields["ticks"] != self._ticks:
            self._ticks, self._stuck_seconds = message.fields["ticks"], 0
        return None

    def _record(self, report: Message) -> Job | None:
        progress = _progress(report)
        if progress and progress.state:
            progress.state = self._spacing_saves(progress.state)
        if "failure" in report.fields:
            return self._fail(Failure(**report.fields["failure"]), progress)
        if report.fields.get("stalled"):
            return self._lease.release(progress, report.fields["stalled"], "pause")
        if report.fields["last"]:
            return self._lease.release(progress, self._stop_reason, self._then)
        self._pause = self._lease.record(progress)
        self._renewed, self._stuck_seconds = time.monotonic(), 0
        return None

    def _watch(self) -> Job | None:
        """End the turn of a trainer that will not end it itself."""
        if self._stuck_seconds > self._settings.hang_seconds:
            return self._fail(hung(self._settings))
        if self._out_of_time():
            self._trainer.spoil()
            return self._lease.release(None, _SHUTDOWN)
        return None

    def _out_of_time(self) -> bool:
        """Whether a shutdown has waited long enough."""
        if not self._stopping.is_set():
            self._undisturbed = time.monotonic()
        return time.monotonic() - self._undisturbed > _SHUTDOWN_SECONDS

    def _others_wait(self) -> bool:
        """A job that an idle worker could take does not wait for a second."""
        return bool(self._lease.patiently(lambda: leases.waiting(self._lease.db, seconds=1)))

    def _renew(self) -> None:
        """Reports renew the lease too; this is for slow iterations."""
        if time.monotonic() - self._renewed > min(1, self._settings.lease_seconds / 3):
            self._pause = self._lease.record()
            self._renewed = time.monotonic()

    def _steer(self) -> None:
        now = time.monotonic()
        if self._stop_reason:
            return
        if self._stopping.is_set():
            self._stop_reason = _SHUTDOWN
        elif self._pause or now > self._deadline:
            self._stop_reason = "going on from a checkpoint"
        elif (starved := self._feeder.starved) > 1 and now - self._looked > 1:
            self._looked = now
            if self._others_wait():
                self._stop_reason, self._then = "waiting for its simulators", "stand aside"
        elif now > self._save_due and now - starved > self._saved_at:
            self._save_due, self._saved_at = float("inf"), now
            if now - self._began > self._settings.turn_seconds and self._others_wait():
                self._stop_reason = "gave way to a waiting job"
            else:
                self._trainer.ask("save")
        if self._stop_reason:
            self._trainer.ask("stop")

    def _fail(self, failure: Failure, progress: Progress | None = None) -> Job:
        if failure.retry:
            self._trainer.spoil()
        return self._lease.fail(failure, progress)


def _progress(report: Message) -> Progress | None:
    fields = report.fields["progress"]
    if fields is None:
        return None
    blobs = iter(report.blobs)
    checkpoints = [NewCheckpoint(step, details, digest, next(blobs)) for step, details, digest in fields["checkpoints"]]
    progress = Progress(**fields | {"checkpoints": checkpoints})
    files = dict(zip(report.fields["files"], blobs, strict=True))
    progress.state, progress.dataset = files.get("state"), b"".join(files.get("dataset", ()))
    return progress
