"""The API on a real socket but in this process, which saves the seconds that a new one takes to start."""

import contextlib
import functools
import socket
import threading

import httpx

import pgengine
from pgengine_server.api.server import Server
from pgengine_server.api.services import Services
from pgengine_server.settings import Settings
from pgengine_server.store import uploads
from tests.server.calls import TINY
from tests.server.harness import wait_for


@contextlib.contextmanager
def serving(site, headers=None, **overrides):
    """A client, with the server's `app` and `services`."""
    assert site.db
    with contextlib.closing(Services(Settings(**dict(site.settings) | overrides))) as services:
        server, listener = Server(services, "127.0.0.1", 0), socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_for(lambda: server.started)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            limits = httpx.Limits(max_connections=None)
            with httpx.Client(base_url=url, headers=headers, limits=limits, timeout=120, trust_env=False) as http:
                http.app, http.services = server.config.app, services
                yield http
        finally:
            server.should_exit = True
            thread.join()


def bearer(token):
    return {"Authorization": f"Bearer {token}".strip()}


def stored_policy(site):
    """The id of a CartPole policy, made without a worker."""
    policy = _policy()
    return uploads.create(site.db, memoryview(policy.to_bytes()), policy.info.model_dump(mode="json"), None).id


@functools.cache
def _policy():
    return pgengine.train(**TINY).policy
