"""The supervisor's handle on a trainer process, which is started ahead of need and kept warm between jobs."""

import contextlib
import itertools
import multiprocessing
import socket
import struct
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import psutil

from pgengine_server import children
from pgengine_server.settings import Settings
from pgengine_server.store.leases import LOST
from pgengine_server.store.reports import Failure
from pgengine_server.worker import messages
from pgengine_server.worker.memory_guard import MemoryGuard, resident, volunteer
from pgengine_server.worker.messages import Message, Pieces

_MOST_GROWTH_BYTES = 512 * 2**20  # above what importing torch adds
_DROP_SECONDS = 2


class Crashed(Exception):
    """The trainer process has ended."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def hung(settings: Settings) -> Failure:
    return Failure("hung", f"the trainer took no step for {settings.hang_seconds:g} seconds")


class TrainerProcess:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._start()

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        # Or a process that freezes in the middle of a message would hold its supervisor for ever.
        patience = struct.pack("ll", *divmod(round(self._settings.hang_seconds * 10**6), 10**6))
        with socket.fromfd(self._connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as ours:
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                ours.setsockopt(socket.SOL_SOCKET, option, patience)
        with theirs:
            # Messages have a socket of their own, so an environment may print what it likes.
            descriptor = theirs.fileno()
            module, variables = "pgengine_server.worker.trainer_main", self._settings.as_environment()
            self._child = children.start(module, descriptor, env=variables, pass_fds=[descriptor])
        self._process = psutil.Process(self._child.pid)
        volunteer(self._process)
        self._guard: MemoryGuard | None = None
        self.ready = False
        self._busy = False
        self._baseline = 0
        self._spoilt = False
        self._unread: list[Iterator[bytes]] = []

    def train(self, files: Mapping[str, Pieces], **job: Any) -> None:
        self._busy = True
        # Twice the limit, because a save copies the state.
        self._guard = MemoryGuard(self._process, 2 * self._settings.max_job_memory_bytes)
        self.send("train", list(files.values()), files=list(files), **job)

    def send(self, type_: str, blobs: Sequence[Pieces], **fields: Any) -> None:
        self._spoilt = True  # if the blobs break off, it is left with half a message
        with self._watching():
            messages.send(self._connection, type_, blobs, **fields)
        self._spoilt = False

    def ask(self, command: str) -> None:
        with contextlib.suppress(OSError):  # `receive` will tell, after any last report
            messages.send(self._connection, command)

    def receive(self, seconds: float) -> Message | None:
        deque(itertools.chain(*self._unread), maxlen=0)
        with self._watching():
            if not self._connection.poll(seconds):
                if self._child.poll() is not None:  # a process that it forked may hold the socket open
                    raise EOFError
                return None
            message = messages.receive(self._connection)
        if message.type == "ready":
            self.ready, self._baseline = True, resident(self._process)
        elif message.fields.get("last"):
            self._busy = False
        self._unread = [self._watched(blob) for blob in message.blobs]
        return message._replace(blobs=self._unread)

    def spoil(self) -> None:
        """Have `reset` replace the process."""
        self._spoilt = True

    def revive(self) -> None:
        """Replace a process that died while idle, which is no job's fault."""
        if self._child.poll() is not None:
            self.close()
            self._start()

    def reset(self, *, restart: bool) -> None:
        """After a job, however it ended: make the process idle, and replace it if it cannot be trusted."""
        if self._busy and not self._spoilt:
            self.ask("drop")
            deadline = time.monotonic() + _DROP_SECONDS
            with contextlib.suppress(Crashed):
                while self._busy and time.monotonic() < deadline:
                    self.receive(0.1)
        if self._guard:
            self._guard.close()
        if self._busy or self._spoilt or (self.ready and resident(self._process) > self._baseline + _MOST_GROWTH_BYTES):
            self.close()
            if restart:
                self._start()

    def close(self) -> None:
        if not self._connection.closed:
            children.kill(self._child)
            self._connection.close()

    def _watched(self, blob: Iterator[bytes]) -> Iterator[bytes]:
        with self._watching():
            yield from blob

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError) as error:
            self.spoil()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(1)  # for its own exit status
            self.close()
            raise Crashed(self._cause(error)) from None

    def _cause(self, error: Exception) -> Failure:
        if self._guard and self._guard.killed_at:
            return Failure("out_of_memory", f"the trainer grew by {self._guard.killed_at // 2**20} MiB")
        if isinstance(error, BlockingIOError):
            return hung(self._settings)
        # One that never became ready has not seen the job.
        code = "trainer_crashed" if self.ready else LOST
        return Failure(code, f"the trainer process {children.fate(self._child.returncode)}")
