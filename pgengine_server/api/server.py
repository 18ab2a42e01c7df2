"""The app under Uvicorn."""

import gc
import resource
import socket
from contextlib import closing, suppress

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pgengine_server import logs
from pgengine_server.api.app import create_app
from pgengine_server.api.services import Services
from pgengine_server.settings import Settings

_MOST_HEAD_BYTES = 2**16


class _Http(HttpToolsProtocol):
    """Uvicorn alone keeps headers of any length, and before any key has been checked."""

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MOST_HEAD_BYTES and not self.transport.is_closing():
            self.transport.write(b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n\r\n")
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)


def serve(settings: Settings, host: str, port: int) -> None:
    logs.configure(settings, "api")
    with suppress(ValueError, OSError):  # the usual 1,024 files would run out long before the limit on streams
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with closing(Services(settings)) as services:

        class Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                # Uvicorn waits for open responses before it tells the app, so streams have to be told first.
                services.stop()
                await super().shutdown(sockets)

        config = uvicorn.Config(
            create_app(services),
            host=host,
            port=port,
            http=_Http,
            ws="websockets-sansio",
            ws_max_size=settings.max_body_bytes,
            ws_per_message_deflate=False,
            log_config=None,
            access_log=False,  # a line would cost more than the query that it records
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than clients keep a connection, so that none closes under a request
            timeout_graceful_shutdown=5,
        )
        gc.freeze()  # or each full collection walks all of Numba, while every query waits
        Server(config).run()
