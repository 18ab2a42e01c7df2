"""The app under Uvicorn."""

import asyncio
import gc
import resource
import socket
import weakref
from contextlib import closing, suppress
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from pgengine_server import logs
from pgengine_server.api.app import create_app
from pgengine_server.api.problems import problem
from pgengine_server.api.services import Services
from pgengine_server.settings import Settings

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


class _Http(HttpToolsProtocol):
    """Uvicorn alone keeps headers of any length, and before any key has been checked."""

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


class Server(uvicorn.Server):
    def __init__(self, services: Services, host: str, port: int) -> None:
        class Http(_Http):
            most_head_bytes = services.settings.max_header_bytes

        config = uvicorn.Config(
            create_app(services),
            host=host,
            port=port,
            http=Http,
            ws="websockets-sansio",
            ws_max_size=services.settings.max_body_bytes,
            ws_per_message_deflate=False,
            log_config=None,
            access_log=False,  # a line would cost more than the query that it records
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than clients keep a connection, so that none closes under a request
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)
        self._services = services

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Uvicorn waits for open responses before it tells the app, so streams have to be told first.
        self._services.stop()
        await super().shutdown(sockets)


def serve(settings: Settings, host: str, port: int) -> None:
    logs.configure(settings, "api")
    with suppress(ValueError, OSError):  # the usual 1,024 files would run out long before the limit on streams
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with closing(Services(settings)) as services:
        server = Server(services, host, port)
        gc.freeze()  # or each full collection walks all of Numba, while every query waits
        server.run()
