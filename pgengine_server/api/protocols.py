"""Uvicorn's protocols, with bounds on what a caller can send before its key has been checked."""

import asyncio
import math
import weakref
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from pgengine_server.api.access.guard import READY
from pgengine_server.api.problems import problem

_SHORT_ANSWER_BYTES = 2**16


class _OneWrite:
    """Holds a short answer's headers until its body comes. A second packet costs as much as a small policy."""

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle, self._transport, self._held = weakref.proxy(cycle), cycle.transport, b""

    def write(self, data: bytes) -> None:
        self._held += data
        if not 0 < self._cycle.expected_content_length < _SHORT_ANSWER_BYTES:
            self._transport.write(self._held)
            self._held = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Http(HttpToolsProtocol):
    """Uvicorn alone keeps headers of any length."""

    most_head_bytes: int
    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        room = self.most_head_bytes - self._head_bytes
        self._head_bytes += len(data)
        super().data_received(data[:room])
        if len(data) <= room or self.transport.is_closing():
            return
        if not self._head_bytes:
            self.data_received(data[room:])
            return
        refusal = problem(431, f"the URL and headers are over {self.most_head_bytes} bytes (PGENGINE_MAX_HEADER_BYTES)")
        lines = [b"%s: %s\r\n" % header for header in (*refusal.raw_headers, (b"connection", b"close"))]
        self.transport.writelines([STATUS_LINE[431], *lines, b"\r\n", refusal.body])
        self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()
        if self.scope["method"] == "POST" and self.cycle and self.cycle.scope is self.scope:  # else an upgrade
            self.cycle.transport = cast(asyncio.Transport, _OneWrite(self.cycle))

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)


class Socket(WebSocketsSansIOProtocol):
    """Uvicorn alone keeps a whole message of the largest size before the guard sees any of it."""

    room: float
    """The bytes that are still read without the guard's consent."""

    def data_received(self, data: bytes) -> None:
        self.room -= len(data)
        super().data_received(data)
        if self.room < 0:
            self.transport.pause_reading()

    async def send(self, message: Any) -> None:
        if self.room < math.inf and message.get("text") == READY:
            self.room = math.inf
            if not self.read_paused:  # else Uvicorn resumes, once the app has taken what is queued
                self.transport.resume_reading()
        await super().send(message)
