"""Reading requests' bodies, within the limits on each and on all of them together."""

import asyncio
from collections.abc import Awaitable
from typing import IO, Any

import numpy as np
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from pgengine.validation import M, validate
from pgengine_server.api.inputs import parse_json, too_deep
from pgengine_server.settings import DEEPEST_JSON, Settings

JSON_GROWTH, DATASET_GROWTH = 15, 4
"""The bytes of memory that a byte of body takes while it is parsed."""
_SHORT_BYTES = 2**20
_UNCOUNTED_BYTES = 2**16
_SILENT_SECONDS = 60
# The last three are what curl -d and fetch send when told nothing. A page of another origin could send them without
# asking first, but the guard refuses it.
_JSON_TYPES = (b"application/json", b"application/x-www-form-urlencoded", b"text/plain", b"")
_NOT_MARKS = bytes(set(range(256)).difference(b'"[]{}'))
_STEPS = bytes.maketrans(b'"[{]}', b"\x00\x01\x01\xff\xff")
_Headers = dict[bytes, bytes]  # Starlette's own are searched anew at each look


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self._most_bytes, self._most_depth = settings.max_body_bytes, settings.max_json_depth
        self._most_memory = settings.max_body_memory_bytes
        self._held: dict[asyncio.Task[Any], int] = {}
        self._memory = 0

    async def json(self, request: Request, *, short: bool = False) -> bytes:
        """A `short` body holds settings or text rather than numbers, and so has a lower limit."""
        limit = min(_SHORT_BYTES, self._most_bytes) if short else self._most_bytes
        headers = dict(request.scope["headers"])
        if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() not in _JSON_TYPES:
            raise HTTPException(415, "send the body as JSON, with Content-Type: application/json")
        return self.checked(await self._read(request, headers, limit, JSON_GROWTH), limit)

    async def options(self, request: Request, model: type[M]) -> M:
        """No body at all is an empty object."""
        return validate(model, parse_json(await self.json(request, short=True) or b"{}"))

    async def file(self, request: Request, limit: int, growth: int) -> bytes:
        return await self._read(request, _file_headers(request), limit, growth)

    async def save(self, request: Request, limit: int, file: IO[bytes]) -> None:
        """For a file that is never parsed in memory. It counts all the same, as a temporary folder may lie there."""
        _check_headers(_file_headers(request), limit)
        while True:
            message = await _in_time(request.receive())
            await run_in_threadpool(file.write, _piece(message, file.tell(), limit))
            self.hold(file.tell(), growth=1)
            if not message.get("more_body"):
                return

    def checked(self, text: bytes, limit: int | None = None) -> bytes:
        """JSON, unless it is too deep, or mostly lists and objects: the three bytes of an empty list become seventy."""
        most = max((limit or self._most_bytes) // 8, 2**16)
        if len(text) > most and text.count(b"[") + text.count(b"{") > most:
            raise HTTPException(413, f"the body has more than the limit of {most} lists and objects")
        if self._most_depth < DEEPEST_JSON and _depth(text) > self._most_depth:  # else the parser sees to it
            raise too_deep(self._most_depth)
        return text

    def hold(self, size: int, growth: int = JSON_GROWTH) -> None:
        """Count a body of this size until the next call in this task or its end, which is that of the request."""
        task = asyncio.current_task()
        assert task
        if task not in self._held:
            task.add_done_callback(self._release)
        others, own = self._memory - self._held.get(task, 0), size * growth if size > _UNCOUNTED_BYTES else 0
        if own and others and own + others > self._most_memory:
            detail = f"the bodies under way would take over {self._most_memory} bytes (PGENGINE_MAX_BODY_MEMORY_BYTES)"
            self.hold(0)  # at once, or those that arrive with it would all be refused too
            raise HTTPException(429, detail, {"Retry-After": "1"})
        self._held[task], self._memory = own, others + own

    def _release(self, task: asyncio.Task[Any]) -> None:
        self._memory -= self._held.pop(task)

    async def _read(self, request: Request, headers: _Headers, limit: int, growth: int) -> bytes:
        _check_headers(headers, limit)
        body = bytearray()
        while True:
            message = await (request.receive() if len(body) <= _UNCOUNTED_BYTES else _in_time(request.receive()))
            body += _piece(message, len(body), limit)
            if len(body) > _UNCOUNTED_BYTES:
                self.hold(len(body), growth)
            if not message.get("more_body"):
                return bytes(body)


def _file_headers(request: Request) -> _Headers:
    headers = dict(request.scope["headers"])
    if headers.get(b"content-type", b"").lower().startswith(b"multipart/"):
        raise HTTPException(415, "send the file itself as the body, as curl --data-binary @FILE does")
    return headers


def _check_headers(headers: _Headers, limit: int) -> None:
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise HTTPException(415, "send the body uncompressed")
    if int(headers.get(b"content-length", 0)) > limit:
        raise _too_large(limit)


def _piece(message: Message, earlier_bytes: int, limit: int) -> bytes:
    if message["type"] == "http.disconnect":
        raise HTTPException(400, "the connection closed before the body was complete")
    piece: bytes = message["body"]
    if earlier_bytes + len(piece) > limit:
        raise _too_large(limit)
    return piece


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"the body is larger than the limit of {limit} bytes")


async def _in_time(message: Awaitable[Message]) -> Message:
    """A sender that has vanished would keep its share of the memory for ever."""
    try:
        return await asyncio.wait_for(message, _SILENT_SECONDS)
    except TimeoutError:
        detail = f"no more of the body came for {_SILENT_SECONDS} s"
        raise HTTPException(408, detail, {"Connection": "close"}) from None


def _depth(text: bytes) -> int:
    """From the brackets that are outside strings."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = np.frombuffer(unescaped.translate(_STEPS, _NOT_MARKS), np.int8)
    return int(steps[~np.logical_xor.accumulate(steps == 0)].cumsum(dtype=np.int32).max(initial=0))
