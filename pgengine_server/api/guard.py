"""Who may call: the checks of Host, Origin and key that every request passes."""

import asyncio
import hmac
import ipaddress
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette import status
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from pgengine.validation import Model
from pgengine_server.api.cors import UNLISTED, listed_origins
from pgengine_server.api.problems import problem
from pgengine_server.settings import Settings, StartupError

PROBES = ("/health", "/v2/health/live", "/v2/health/ready")
_HELLO_SECONDS = 10


class _Hello(Model):
    api_key: str | None = None


def check_exposure(settings: Settings, host: str) -> None:
    """Raise StartupError if listening on `host` would let other machines in without a key, or an origin is amiss."""
    listed_origins(settings)
    if not (_key(settings) or _is_loopback(host)):
        raise StartupError(f"other machines can reach {host!r}: set PGENGINE_API_KEY, or listen on 127.0.0.1")


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._key = _key(settings)
        self._hosts = {_host_name(host) for host in settings.allowed_hosts} - {""}
        self._origins = listed_origins(settings)
        self._serves = lru_cache(64)(self._serves_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await self._guard_socket(scope, receive, send)
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        return await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        if self._key and scope["path"] in PROBES:  # load balancers have no key, and call by address
            return None
        headers = dict(scope["headers"])
        if refusal := self._stranger(headers):
            return refusal
        # The page's files hold no data, and a browser cannot send a key when it asks for them.
        if not self._key or scope["path"] == "/" or scope["path"].startswith("/dashboard/"):
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and self._is_key(token):
            return None
        detail = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
        return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})

    async def _guard_socket(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The key comes in the first message, because a browser can set no header and a URL ends up in logs."""
        socket = WebSocket(scope, receive, send)
        if refusal := self._stranger(dict(scope["headers"])):
            return await socket.send_denial_response(refusal)
        await socket.accept()
        with suppress(WebSocketDisconnect):
            key = None
            with suppress(TimeoutError, ValueError):
                hello = await asyncio.wait_for(socket.receive(), _HELLO_SECONDS)
                if hello["type"] == "websocket.disconnect":
                    return None
                key = _Hello.model_validate_json(hello.get("text") or hello.get("bytes") or b"").api_key or ""
            if key is None or (self._key and not self._is_key(key.encode())):
                refusal = problem(401, 'the first message must be {"api_key": KEY}, with the right key if there is one')
                await socket.send_text(bytes(refusal.body).decode())
                return await socket.close(status.WS_1008_POLICY_VIOLATION)
            await socket.send_text('{"ready":true}')
            await self._app(scope, *_accepted(receive, send))
        return None

    def _is_key(self, token: bytes) -> bool:
        return hmac.compare_digest(token.strip(), self._key)

    def _stranger(self, headers: dict[bytes, bytes]) -> Response | None:
        host = headers.get(b"host", b"").decode("latin-1")
        if not self._serves(host):
            return problem(403, "this server does not answer to that Host; add the name to PGENGINE_ALLOWED_HOSTS")
        # Any page that the user visits can make the browser send a request, but cannot hide its own origin.
        if b"origin" in headers and (sender := headers[b"origin"].decode("latin-1")) not in self._origins:
            origin = sender.partition("://")[2]
            if origin.lower() != host.lower() and _host_name(origin) not in self._hosts:
                return problem(403, UNLISTED)
        return None

    def _serves_host(self, host: str) -> bool:
        # The check stops a page whose own name has been pointed at this machine. Such a page has no key.
        if self._key and not self._hosts:
            return True
        name = _host_name(host)
        return name in self._hosts or _is_loopback(name)


def _accepted(receive: Receive, send: Send) -> tuple[Receive, Send]:
    """For a route that is to see a socket from its start, though the guard has already opened it."""
    opening = [{"type": "websocket.connect"}]

    async def replay() -> Message:
        return opening.pop() if opening else await receive()

    async def forward(message: Message) -> None:
        if message["type"] == "websocket.http.response.start":  # too late for a status
            await send({"type": "websocket.close", "code": status.WS_1008_POLICY_VIOLATION})
        elif message["type"] in ("websocket.send", "websocket.close"):
            await send(message)

    return replay, forward


def _key(settings: Settings) -> bytes:
    return settings.api_key.get_secret_value().strip().encode() if settings.api_key else b""


def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
