"""What every request passes: the checks of its origin, key, scope and rate."""

import asyncio
import math
from contextlib import suppress

from starlette import status
from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from pgengine.validation import Model
from pgengine_server.api.access import permissions
from pgengine_server.api.access.keyring import Keyring
from pgengine_server.api.access.limits import OpenRequests, Rates, Revoked
from pgengine_server.api.access.origins import Origins, is_loopback, listed_origins
from pgengine_server.api.problems import problem
from pgengine_server.settings import Settings, StartupError
from pgengine_server.store import keys
from pgengine_server.store.keys import Key

READY = '{"ready":true}'
HELLO_BYTES = 4096
_HELLO_SECONDS = 10


class _Hello(Model):
    api_key: str | None = None


def check_exposure(settings: Settings, host: str) -> None:
    """Raise StartupError if listening on `host` would let other machines in without a key, or an origin is amiss."""
    listed_origins(settings)
    if not (settings.admin_key or is_loopback(host) or keys.ever_made(settings)):
        advice = "set PGENGINE_API_KEY, run `pgengine keys create`, or listen on 127.0.0.1"
        raise StartupError(f"other machines can reach {host!r}: {advice}")


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, keyring: Keyring) -> None:
        self._app, self._keyring = app, keyring
        self._origins = Origins(settings)
        self._rates = Rates(settings.max_requests_per_second)
        self._open, self._most_open = OpenRequests(keyring), settings.max_open_streams

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers, path = dict(scope["headers"]), scope["path"]
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        token = token.strip() if scheme.lower() == b"bearer" else b""
        key = await self._keyring.find(token)
        stranger = self._origins.objection(headers, self._keyring.locked)
        if stranger and not (self._keyring.locked and path in permissions.PROBES):  # load balancers call by address
            return await problem(403, stranger)(scope, receive, send)
        if scope["type"] == "websocket":
            with suppress(WebSocketDisconnect):
                await self._guard_socket(WebSocket(scope, receive, send), receive, send)
            return None
        if permissions.is_public(path):
            return await self._app(scope, receive, send)
        stays_open = path.endswith(("/events", "/step")) or (
            scope["query_string"] and "wait" in QueryParams(scope["query_string"])
        )
        if refusal := self._refusal(scope, key, stays_open):
            return await refusal(scope, receive, send)
        return await (self._hold(token, scope, receive, send) if stays_open else self._app(scope, receive, send))

    def _refusal(self, scope: Scope, key: Key | None, stays_open: bool) -> Response | None:
        if key is None:
            return _unknown(scope)
        scope["key_id"] = key.id
        if delay := self._rates.delay(key):
            detail = f"this key may make {self._rates.of(key):g} requests a second"
            return problem(429, detail, headers={"Retry-After": str(math.ceil(delay))})
        if objection := permissions.objection(key, scope.get("method", permissions.SOCKET), scope["path"]):
            return problem(403, objection)
        if stays_open and len(self._open) >= self._most_open:
            detail = f"{self._most_open} streams and waits are open, which is PGENGINE_MAX_OPEN_STREAMS"
            return problem(429, detail, headers={"Retry-After": "1"})
        return None

    async def _hold(self, token: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        last: Message | None = None

        async def note(message: Message) -> None:
            nonlocal last
            await send(last := message)

        try:
            async with self._open.holding(token):
                await self._app(scope, receive, note)
        except Revoked:
            if last is None:
                await _unknown(scope)(scope, receive, send)
            elif "status" in last or last.get("more_body"):  # the stream ends, and its reader's next call is refused
                await send({"type": "http.response.body", "body": b""})

    async def _guard_socket(self, socket: WebSocket, receive: Receive, send: Send) -> None:
        """The key comes in the first message, because a browser can set no header and a URL ends up in logs."""
        await socket.accept()
        token = await _greeting(socket)
        key = None if token is None else await self._keyring.find(token)
        if not (refusal := self._refusal(socket.scope, key, stays_open=True)):
            assert key
            with suppress(Revoked):
                async with self._open.holding(token or b""):
                    await socket.send_text(READY)
                    return await self._app(socket.scope, *self._accepted(key, receive, send))
        await socket.send_text(bytes((refusal or _unknown(socket.scope)).body).decode())
        return await socket.close(status.WS_1008_POLICY_VIOLATION)

    def _accepted(self, key: Key, receive: Receive, send: Send) -> tuple[Receive, Send]:
        """For a route that is to see a socket from its start, though the guard has already opened it."""
        opening = [{"type": "websocket.connect"}]

        async def replay() -> Message:
            if opening:
                return opening.pop()
            message = await receive()
            while delay := self._rates.delay(key):
                await asyncio.sleep(delay)
            return message

        async def forward(message: Message) -> None:
            if message["type"] == "websocket.http.response.start":  # too late for a status
                await send({"type": "websocket.close", "code": status.WS_1008_POLICY_VIOLATION})
            elif message["type"] in ("websocket.send", "websocket.close"):
                await send(message)

        return replay, forward


async def _greeting(socket: WebSocket) -> bytes | None:
    """The key in a socket's first message; None if that is late or malformed."""
    with suppress(TimeoutError, ValueError):
        hello = await asyncio.wait_for(socket.receive(), _HELLO_SECONDS)
        if hello["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        text = hello.get("text") or hello.get("bytes") or b""
        return (_Hello.model_validate_json(text[:HELLO_BYTES]).api_key or "").strip().encode()
    return None


def _unknown(scope: Scope) -> Response:
    how = "as 'Authorization: Bearer KEY'" if scope["type"] == "http" else 'in the first message, as {"api_key": KEY}'
    detail = f"the API key is missing or wrong, or has been revoked; send it {how}"
    return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})
