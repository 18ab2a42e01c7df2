"""A quick way to the routes that answer queries."""

from collections.abc import Iterable

from fastapi import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from pgengine_server.api.problems import REFUSALS, explain
from pgengine_server.api.services import Services


class Shortcut:
    """Calls a route directly, inside the guard: routing and dependencies cost several times what the answer does."""

    def __init__(self, app: ASGIApp, routes: Iterable[Route], services: Services) -> None:
        """Each is a POST that takes its path's one parameter, the request and the services, and gives a response."""
        self._app, self._routes = app, [(route.path_regex, route.endpoint) for route in routes]
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and not scope["query_string"]:
            for path, endpoint in self._routes:
                if match := path.fullmatch(scope["path"]):
                    try:
                        response = await endpoint(match[1], Request(scope, receive), self._services)
                    except REFUSALS as error:
                        response = explain(error)
                    except Exception as error:
                        await explain(error)(scope, receive, send)
                        raise  # for the log
                    await response(scope, receive, send)
                    return
        await self._app(scope, receive, send)
