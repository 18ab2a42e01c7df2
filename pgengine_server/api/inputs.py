"""Parsing a request's JSON and query string."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

import jiter
from starlette.requests import HTTPConnection

from pgengine.errors import InvalidInput
from pgengine.validation import nearest
from pgengine_server.settings import DEEPEST_JSON


def parse_json(body: bytes) -> Any:
    """NaN is let through, for validation to refuse with the name of its field."""
    try:
        value = jiter.from_json(body.removeprefix(BOM_UTF8), allow_inf_nan=True, catch_duplicate_keys=True)
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            raise too_deep(DEEPEST_JSON) from None
        raise InvalidInput.of("", f"the body is not valid JSON in UTF-8: {error}") from None
    if b"\\u0000" in body and (path := next(_nul_paths(value, ()), None)) is not None:
        raise InvalidInput.of(".".join(path), "text cannot hold the NUL character")
    return value


def too_deep(most: int) -> InvalidInput:
    return InvalidInput.of("", f"the body is nested past {most} levels, which is PGENGINE_MAX_JSON_DEPTH")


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
