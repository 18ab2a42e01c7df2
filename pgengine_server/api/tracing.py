"""An id for each request, in its response and in what is logged about it."""

import itertools
import logging
import re
import secrets
from collections.abc import Awaitable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pgengine_server import logs

log = logging.getLogger(__name__)

_USABLE = re.compile(rb"[\w.:/+=-]{1,128}")
_QUERIES = ("/act", "/infer", "/rewards", "/step", "/generate")  # a line would cost more than the answer
_MADE_JOB = "/v1/jobs/"


class Tracing:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._form, self._numbers = f"req_{secrets.token_hex(6)}_%x".encode(), itertools.count()
        self._logs_all = log.isEnabledFor(logging.DEBUG)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request_id = dict(scope["headers"]).get(b"x-request-id")
        if not (request_id and _USABLE.fullmatch(request_id)):
            request_id = self._form % next(self._numbers)
        # Not undone: the task is this request's alone, and Uvicorn logs an exception after it has passed here.
        logs.context.set(lambda: _fields(scope, request_id))

        def stamp(message: Message) -> Awaitable[None]:
            if "status" in message:
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
                if self._logs_all or not (scope["path"].endswith(_QUERIES) or scope.get("method") == "GET"):
                    _log(scope, message)
            return send(message)

        return await self._app(scope, receive, stamp)


def _fields(scope: Scope, request_id: bytes) -> dict[str, object]:
    known = {"method": scope.get("method"), "path": scope["path"][:200], "key_id": scope.get("key_id")}
    named = {"job_id": job_id[:100]} if (job_id := scope.get("path_params", {}).get("job_id")) else {}
    return {"request_id": request_id.decode(), **known, **named}


def _log(scope: Scope, response: Message) -> None:
    """Changes that were made are worth a line; anything else only when debugging."""
    status, made = response["status"], Headers(raw=response["headers"]).get("location", "")
    is_change = status < 300 and scope.get("method") not in ("GET", "HEAD", "OPTIONS")
    fields = {"job_id": made.removeprefix(_MADE_JOB)} if made.startswith(_MADE_JOB) else {"location": made or None}
    level = logging.INFO if is_change and not scope["path"].endswith(_QUERIES) else logging.DEBUG
    log.log(level, "answered", extra={"status": status, **fields})
