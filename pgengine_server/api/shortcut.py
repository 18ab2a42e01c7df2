"""A quick way to the routes that answer queries."""

from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from pgengine_server.api.problems import REFUSALS, explain
from pgengine_server.api.services import Services


class Shortcut:
    """Calls a route directly, inside the guard: routing and dependencies cost several times what the answer does."""

    def __init__(self, app: ASGIApp, path: str, route: Callable[[str, Request, Services], Awaitable[Response]]) -> None:
        """`path` has one parameter."""
        self._app, self._path, self._route = app, compile_path(path)[0], route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = scope.get("method") == "POST" and not scope["query_string"] and self._path.fullmatch(scope["path"])
        if not match:
            return await self._app(scope, receive, send)
        try:
            response = await self._route(match[1], Request(scope, receive), scope["app"].state.services)
        except REFUSALS as error:
            response = explain(error)
        return await response(scope, receive, send)
