"""Letting pages on the operator's other origins read the API's answers."""

import re

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp

from pgengine_server.api.problems import problem
from pgengine_server.settings import Settings, StartupError

UNLISTED = "requests from pages of another origin are refused, unless it is in PGENGINE_CORS_ORIGINS"
_ORIGIN = re.compile(r"(https?)://([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?/?")
_USUAL_PORTS = {"http": ":80", "https": ":443"}


def listed_origins(settings: Settings) -> set[str]:
    """As browsers write them."""
    origins = set()
    for origin in settings.cors_origins:
        if not (match := _ORIGIN.fullmatch(origin.lower())):
            raise StartupError("PGENGINE_CORS_ORIGINS takes origins like https://dash.example.com, with no path or *")
        scheme, host, port = match.groups("")
        origins.add(f"{scheme}://{host}{'' if port == _USUAL_PORTS[scheme] else port}")
    return origins


class _Cors(CORSMiddleware):
    def preflight_response(self, request_headers: Headers) -> Response:
        listed = self.is_allowed_origin(request_headers["origin"])
        return super().preflight_response(request_headers) if listed else problem(403, UNLISTED)


def with_cors(app: ASGIApp, settings: Settings) -> ASGIApp:
    """A preflight carries no key, so it is answered here, ahead of the guard."""
    if not (origins := listed_origins(settings)):
        return app
    exposed = ("Content-Disposition", "Location", "Retry-After", "X-Request-Id")
    return _Cors(app, origins, ["*"], ["*"], allow_private_network=True, expose_headers=exposed)
