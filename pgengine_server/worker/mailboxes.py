"""The trainer process's end of its connection to the supervisor."""

import hashlib
import threading
import time
from collections import deque
from multiprocessing.connection import Connection
from typing import Any

from pgengine import progress
from pgengine.policy import Policy
from pgengine.run import Run
from pgengine_server.worker import messages
from pgengine_server.worker.messages import Pieces

_FETCH_SECONDS = 0.1
_ADVANCE_SECONDS = 0.1
_REPORT_SECONDS = 0.5
_REPORT_POINTS = 2000
_REPORT_BYTES = 2**24


class Outbox:
    """Gathers what the trainer reports, so that the database sees two writes a second however fast it runs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._working = threading.Event()
        self._progress: dict[str, Any] | None = None
        self._checkpoints: dict[str, tuple[object, Pieces]] = {}
        self.chunks = 0
        """How many the run has taken from its feed."""
        self._sent = 0.0
        threading.Thread(target=self._send_ticks, daemon=True).start()

    def begin(self) -> None:
        self._sent, self.chunks = time.monotonic(), 0
        self._working.set()

    def advance(self, trainer: Run) -> None:
        report = trainer.advance(seconds=_ADVANCE_SECONDS)
        gathered = self._progress = self._progress or {"points": []}
        gathered |= {"steps": trainer.steps, "reproducible": trainer.reproducible, "backend": trainer.backend}
        gathered |= {"chunks": self.chunks, "reached": trainer.reached, "unfinished": not trainer.done}
        now = time.time()
        gathered["points"] += [(name, step, now, value) for name, step, value in report.points]
        if checkpoint := report.checkpoint:
            parts = {name: getattr(checkpoint, name) for name in ("evaluation", "greedy", "sampled", "confirmed")}
            parts["info"] = checkpoint.policy.info
            details: dict[str, Any] = {name: part and part.model_dump(mode="json") for name, part in parts.items()}
            details["samples"] = checkpoint.samples and [each.model_dump() for each in checkpoint.samples]
            pieces = checkpoint.policy.pieces()
            digest = hashlib.sha256(pieces[0]).hexdigest()
            self._checkpoints[digest] = (checkpoint.step, details, digest), pieces  # a remote job's best comes twice

    @property
    def due(self) -> bool:
        points = len(self._progress["points"]) if self._progress else 0
        is_large = sum(len(piece) for _, pieces in self._checkpoints.values() for piece in pieces) > _REPORT_BYTES
        return is_large or points > _REPORT_POINTS or time.monotonic() - self._sent > _REPORT_SECONDS

    def conclude(self, run: Run) -> dict[str, Pieces]:
        """The files for the last report of a run that is done. Only one that can be trained further needs its state."""
        assert self._progress
        if dataset := run.dataset():
            self._progress["dataset_info"] = dataset.info.model_dump(mode="json")
            return {"dataset": [dataset.to_bytes()]}
        self._progress["result"] = result = run.result()
        return {} if result else {"state": run.pieces()}

    def send(self, type_: str, blobs: list[Pieces], **fields: Any) -> None:
        with self._lock:
            messages.send(self._connection, type_, blobs, **fields)

    def report(self, files: dict[str, Pieces], *, last: bool = False, **outcome: Any) -> None:
        """The last may have a `failure`, or say why the run has `stalled`."""
        blobs = [*(pieces for _, pieces in self._checkpoints.values()), *files.values()]
        fields = {"last": last, "files": list(files), **outcome}
        if self._progress:
            self._progress["checkpoints"] = [described for described, _ in self._checkpoints.values()]
        with self._lock:
            if last:
                self._working.clear()
            messages.send(self._connection, "report", blobs, progress=self._progress, **fields)
        self._progress, self._checkpoints, self._sent = None, {}, time.monotonic()

    def _send_ticks(self) -> None:
        while self._working.wait():
            time.sleep(_REPORT_SECONDS)
            with self._lock:
                if self._working.is_set():
                    messages.send(self._connection, "ticks", ticks=progress.ticks())


class Inbox:
    """One job's messages from the supervisor, which is also its feed from any remote simulators."""

    def __init__(self, connection: Connection, outbox: Outbox) -> None:
        self._connection, self._outbox, self._asked = connection, outbox, False
        self._commands = deque[str]()
        self._arrived: tuple[int, bytes] | None = None

    def command(self) -> str | None:
        self._listen(0)
        return self._commands.popleft() if self._commands else None

    def offer(self, policy: Policy, mode: int, limit: int) -> None:
        self._outbox.send("offer", [policy.pieces()], mode=mode, most_steps=limit)

    def fetch(self, after: int) -> tuple[int, bytes]:
        if not self._asked:
            self._outbox.send("fetch", [], after=after)
        if not self._arrived:
            self._listen(_FETCH_SECONDS)
        (count, data), self._asked, self._arrived = self._arrived or (0, b""), not self._arrived, None
        self._outbox.chunks = after + count
        return count, data

    def _listen(self, seconds: float) -> None:
        if self._connection.poll(seconds):
            message = messages.receive(self._connection)
            if message.type == "experience":
                self._arrived = message.fields["count"], b"".join(message.blobs[0])
            else:
                self._commands.append(message.type)
