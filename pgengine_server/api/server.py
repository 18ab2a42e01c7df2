"""The app under Uvicorn."""

import gc
import resource
import socket
from contextlib import closing, suppress

import uvicorn

from pgengine_server import logs
from pgengine_server.api import protocols
from pgengine_server.api.access.guard import HELLO_BYTES
from pgengine_server.api.app import create_app
from pgengine_server.api.services import Services
from pgengine_server.settings import Settings


class Server(uvicorn.Server):
    def __init__(self, services: Services, host: str, port: int) -> None:
        class Http(protocols.Http):
            most_head_bytes = services.settings.max_header_bytes

        class Socket(protocols.Socket):
            room = services.settings.max_header_bytes + 2 * HELLO_BYTES

        config = uvicorn.Config(
            create_app(services),
            host=host,
            port=port,
            http=Http,
            ws=Socket,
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
