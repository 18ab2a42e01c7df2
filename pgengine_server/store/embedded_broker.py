"""The broker that needs no server: a kombu transport over a SQLite file.

kombu's own SQL transport polls, which is either slow to answer or costly when idle. Here each queue has a doorbell,
a named pipe: a publisher writes a byte to it, and an idle worker sleeps on it.
"""

import contextlib
import fcntl
import functools
import os
import select
import sqlite3
import threading
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils import json

_SET_UP = """
PRAGMA journal_mode=WAL;
PRAGMA synchronous=NORMAL;
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, queue TEXT NOT NULL, payload TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS by_queue ON messages (queue);
"""
_TAKE = "DELETE FROM messages WHERE id = (SELECT min(id) FROM messages WHERE queue = ?) RETURNING payload"
_IDLE_SECONDS = 0.5
_acknowledged = threading.Event()


@functools.cache
def _doorbell(folder: Path, queue: str) -> int:
    path = folder / f"{queue}.doorbell"
    with contextlib.suppress(FileExistsError):
        os.mkfifo(path)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


class Channel(virtual.Channel):
    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._folder = Path(connection.client.transport_options["folder"])
        self._db = sqlite3.connect(self._folder / "broker.db", isolation_level=None, check_same_thread=False)
        with (self._folder / "broker.db.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # SQLite's own locks do not cover the switch to WAL
            self._db.executescript(_SET_UP)

    def _put(self, queue: str, message: Any, **options: Any) -> None:
        self._db.execute("INSERT INTO messages (queue, payload) VALUES (?, ?)", (queue, json.dumps(message)))
        with contextlib.suppress(BlockingIOError):
            os.write(_doorbell(self._folder, queue), b".")

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for (payload,) in self._db.execute(_TAKE, (queue,)).fetchall():
            return json.loads(payload)
        raise Empty

    def basic_ack(self, delivery_tag: Any, multiple: bool = False) -> None:
        super().basic_ack(delivery_tag, multiple)
        _acknowledged.set()

    def doorbells(self) -> list[int]:
        """Those of the queues that this channel could take a message from now."""
        return [_doorbell(self._folder, queue) for queue in self._active_queues] if self.qos.can_consume() else []


class Transport(virtual.Transport):
    Channel = Channel
    channels: list[Any]
    driver_type = driver_name = "sqlite"
    connection_errors = (sqlite3.OperationalError,)

    def drain_events(self, connection: Any, timeout: float | None = None, **options: Any) -> None:
        """Deliver a message, or wait a while for one. Celery calls this in a loop."""
        _acknowledged.clear()
        try:
            super().drain_events(connection, timeout=0)
        except TimeoutError:
            doorbells = [doorbell for channel in self.channels for doorbell in channel.doorbells()]
            if not doorbells:
                _acknowledged.wait(_IDLE_SECONDS)  # every thread is busy
                return
            for rung in select.select(doorbells, [], [], _IDLE_SECONDS)[0]:
                with contextlib.suppress(BlockingIOError):  # another worker was quicker
                    os.read(rung, 1)
