"""The trainer process. It runs one job after another, and knows nothing of the database or the broker."""

import contextlib
import gc
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

from pgengine_server import children

if __name__ == "__main__":
    children.end_with_parent()  # before the imports below, which may compile for a minute

from pgengine import progress
from pgengine.datasets.dataset import Dataset
from pgengine.envs.catalogue import import_modules
from pgengine.errors import Diverged, InvalidFile, InvalidInput
from pgengine.jobs import KINDS
from pgengine.policy import Policy
from pgengine.run import Run
from pgengine_server.worker import messages

_ADVANCE_SECONDS = 0.1
_REPORT_SECONDS = 0.5
_REPORT_POINTS = 2000


class Outbox:
    """Gathers what the trainer reports, so that the database sees two writes a second however fast it runs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._working = threading.Event()
        self._progress: dict[str, Any] | None = None
        self._policies: list[bytes] = []
        self._sent = 0.0
        threading.Thread(target=self._send_ticks, daemon=True).start()

    def begin(self) -> None:
        self._sent = time.monotonic()
        self._working.set()

    def advance(self, trainer: Run) -> None:
        report = trainer.advance(seconds=_ADVANCE_SECONDS)
        gathered = self._progress = self._progress or {"points": [], "checkpoints": []}
        gathered |= {"steps": trainer.steps, "reproducible": trainer.reproducible, "backend": trainer.backend}
        now = time.time()
        gathered["points"] += [(name, step, now, value) for name, step, value in report.points]
        if checkpoint := report.checkpoint:
            parts = {name: getattr(checkpoint, name) for name in ("evaluation", "greedy", "sampled", "confirmed")}
            parts["info"] = checkpoint.policy.info
            details = {name: part and part.model_dump(mode="json") for name, part in parts.items()}
            self._policies.append(checkpoint.policy.to_bytes())
            gathered["checkpoints"].append((checkpoint.step, details))

    @property
    def due(self) -> bool:
        points = len(self._progress["points"]) if self._progress else 0
        return points > _REPORT_POINTS or time.monotonic() - self._sent > _REPORT_SECONDS

    def conclude(self, run: Run) -> dict[str, bytes]:
        """The files for the last report of a run that is done. Only one that can be trained further needs its state."""
        assert self._progress
        if dataset := run.dataset():
            self._progress["dataset_info"] = dataset.info.model_dump(mode="json")
            return {"dataset": dataset.to_bytes()}
        self._progress["result"] = result = run.result()
        return {} if result else {"state": run.state()}

    def report(self, files: dict[str, bytes], *, last: bool = False, failure: dict[str, Any] | None = None) -> None:
        blobs, fields = [*self._policies, *files.values()], {"failure": failure, "last": last, "files": list(files)}
        with self._lock:
            if last:
                self._working.clear()
            messages.send(self._connection, "report", blobs, progress=self._progress, **fields)
        self._progress, self._policies, self._sent = None, [], time.monotonic()

    def _send_ticks(self) -> None:
        while self._working.wait():
            time.sleep(_REPORT_SECONDS)
            with self._lock:
                if self._working.is_set():
                    messages.send(self._connection, "ticks", ticks=progress.ticks())


def _start(job: messages.Message) -> Run:
    import_modules(job.fields["modules"])
    kind, spec = KINDS[job.fields["kind"]], job.fields["spec"]
    files = {name: job.blobs.pop(0) for name in job.fields["files"]}
    policy = Policy.from_bytes(files.pop("policy")) if "policy" in files else None
    dataset = Dataset.from_bytes(files.pop("dataset")) if "dataset" in files else None
    return kind.start(kind.Spec.model_validate(spec), files.get("state"), policy, dataset)


def _train(connection: Connection, outbox: Outbox, job: messages.Message) -> dict[str, bytes]:
    """Run until done or told to stop. Returns the files to keep."""
    trainer = _start(job)
    try:
        while True:
            outbox.advance(trainer)
            command = messages.receive(connection).type if connection.poll() else None
            if command == "drop":
                return {}
            if trainer.done:
                return outbox.conclude(trainer)
            if command == "stop":
                return {"state": trainer.state()}
            if command == "save" or outbox.due:
                outbox.report({"state": trainer.state()} if command else {})
    finally:
        with contextlib.suppress(Exception):  # the outcome is settled, whatever the environment raises on closing
            trainer.close()


def _failure(error: Exception) -> dict[str, Any]:
    match error:
        case Diverged():
            return {"code": "diverged", "message": str(error), "step": error.step, "retry": False}
        case InvalidInput():
            return {"code": "cannot_run", "message": str(error), "retry": False}
        case InvalidFile():
            return {"code": "unreadable_state", "message": str(error), "retry": False}
    traceback.print_exception(error)
    code = "out_of_memory" if isinstance(error, MemoryError) else "exception"
    return {"code": code, "message": f"{type(error).__name__}: {error}"[:2000]}


def main(connection: Connection) -> None:
    # A service manager signals every process of a unit. Stopping is the supervisor's call, after a checkpoint.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    gc.freeze()  # or each full collection walks all of Numba
    outbox = Outbox(connection)
    messages.send(connection, "ready")
    while True:
        message = messages.receive(connection)
        if message.type == "train":  # anything else was meant for a job that has ended
            outbox.begin()
            try:
                outbox.report(_train(connection, outbox, message), last=True)
            except Exception as error:
                outbox.report({}, last=True, failure=_failure(error))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])))
