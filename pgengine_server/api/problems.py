"""Every error as RFC 9457 problem details."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException
from starlette.responses import Response

from pgengine.errors import InvalidInput, Problem
from pgengine_server.store import Conflict, NotFound, Unavailable
from pgengine_server.store.errors import Full

MEDIA_TYPE = "application/problem+json"
_STATUSES = {NotFound: 404, Conflict: 409, Full: 429, Unavailable: 503}
_RETRY = {429: {"Retry-After": "60"}, 503: {"Retry-After": "1"}}
REFUSALS: tuple[type[Exception], ...] = (InvalidInput, HTTPException, *_STATUSES)
_LONGEST_TEXT = 1000  # messages quote the request, which may be huge


class ProblemDetails(BaseModel):
    """An error. Where some input is at fault, `field` and `suggestion` are those of the first of `errors`."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = None
    """A dotted path such as `hyperparameters.n_steps`."""
    suggestion: str | None = None
    """The nearest valid name, for a misspelling."""
    errors: list[Problem] = []


def problem(
    status: int, detail: str, errors: Sequence[Problem] = (), headers: Mapping[str, str] | None = None
) -> Response:
    details = ProblemDetails(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=detail,
        field=errors[0].field or None if errors else None,
        suggestion=errors[0].suggestion if errors else None,
        errors=list(errors),
    )
    return Response(orjson.dumps(details.model_dump()), status, headers, MEDIA_TYPE)


def explain(error: Exception) -> Response:
    """The response to one of REFUSALS; anything else is our fault, and its text is for the log alone."""
    if isinstance(error, InvalidInput):
        errors = [Problem(_short(each.field), _short(each.message), each.suggestion) for each in error.problems]
        return problem(422, "; ".join(map(str, errors)), errors)
    if isinstance(error, HTTPException):
        return problem(error.status_code, _short(error.detail), headers=error.headers)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return problem(status, _short(str(error)), headers=_RETRY.get(status))
    return problem(500, "the server failed; its log has the cause")


@contextmanager
def named_by(field: str) -> Iterator[None]:
    """What a body or query string names and is not there is a fault of that field, not of the path."""
    try:
        yield
    except NotFound as error:
        raise InvalidInput.of(field, str(error)) from None


def documented(*statuses: int | str) -> dict[int | str, dict[str, Any]]:
    """These errors, for a route's `responses`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    return {status: {"content": content} for status in statuses}


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
