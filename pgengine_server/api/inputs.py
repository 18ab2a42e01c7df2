"""Reading a request's body and query string."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

import jiter
from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from pgengine.errors import InvalidInput
from pgengine.validation import nearest

_MAX_SETTINGS_BYTES = 2**20
# The last three are what curl -d and fetch send when told nothing. A page of another origin could send them without
# asking first, but the guard refuses it.
_JSON_TYPES = (b"application/json", b"application/x-www-form-urlencoded", b"text/plain", b"")


async def read_body(request: Request, limit: int) -> bytes:
    headers = dict(request.scope["headers"])  # Starlette's own are searched anew at each look
    media_type = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
    if media_type not in _JSON_TYPES or headers.get(b"content-encoding", b"identity") != b"identity":
        raise HTTPException(415, "send the body as uncompressed JSON, with Content-Type: application/json")
    return bounded(await read_bytes(request, limit), limit)


def bounded(text: bytes, limit: int) -> bytes:
    """Refuses JSON of mostly lists and objects: parsed, the three bytes of an empty list take seventy."""
    if len(text) > (most := max(limit // 8, 2**16)) and text.count(b"[") + text.count(b"{") > most:
        raise HTTPException(413, f"the body has more than the limit of {most} lists and objects")
    return text


async def read_bytes(request: Request, limit: int) -> bytes:
    body = bytearray()
    declared = int(dict(request.scope["headers"]).get(b"content-length", 0))
    while max(declared, len(body)) <= limit:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "the connection closed before the body was complete")
        body += message["body"]
        if not message.get("more_body") and len(body) <= limit:
            return bytes(body)
    raise HTTPException(413, f"the body is larger than the limit of {limit} bytes")


async def read_settings(request: Request) -> Any:
    """A body that holds settings rather than data, and so has a lower limit. None at all is an empty object."""
    limit = min(_MAX_SETTINGS_BYTES, request.app.state.services.settings.max_body_bytes)
    return parse_json(await read_body(request, limit) or b"{}")


def parse_json(body: bytes) -> Any:
    """NaN is let through, for validation to refuse with the name of its field."""
    try:
        value = jiter.from_json(body.removeprefix(BOM_UTF8), allow_inf_nan=True, catch_duplicate_keys=True)
    except ValueError as error:
        raise InvalidInput.of("", f"the body is not valid JSON in UTF-8: {error}") from None
    if b"\\u0000" in body and (path := next(_nul_paths(value, ()), None)) is not None:
        raise InvalidInput.of(".".join(path), "text cannot hold the NUL character")
    return value


def _nul_paths(value: object, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(value, str) and "\0" in value:
        yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _nul_paths(key, path)
            yield from _nul_paths(item, (*path, str(key)))


async def refuse_unknown_parameters(request: HTTPConnection) -> None:
    known = {parameter.alias for parameter in request.scope["route"].dependant.query_params}
    for name in request.query_params:
        if name not in known:
            raise InvalidInput.of(name, "unknown query parameter", nearest(name, known))
