"""Which web pages may use the server: the checks of Host and Origin, and CORS for the origins that are listed."""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp

from pgengine_server.api.problems import problem
from pgengine_server.settings import Settings, StartupError

_UNLISTED = "requests from pages of another origin are refused, unless it is in PGENGINE_CORS_ORIGINS"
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
        return super().preflight_response(request_headers) if listed else problem(403, _UNLISTED)


def with_cors(app: ASGIApp, settings: Settings) -> ASGIApp:
    """A preflight carries no key, so it is answered here, ahead of the guard."""
    if not (origins := listed_origins(settings)):
        return app
    exposed = ("Content-Disposition", "Location", "Retry-After", "X-Request-Id")
    return _Cors(app, origins, ["*"], ["*"], allow_private_network=True, expose_headers=exposed)


class Origins:
    def __init__(self, settings: Settings) -> None:
        self._hosts = {_host_name(host) for host in settings.allowed_hosts} - {""}
        self._origins = listed_origins(settings)
        self._serves = lru_cache(64)(self._serves_host)

    def objection(self, headers: dict[bytes, bytes], locked: bool) -> str | None:
        host = headers.get(b"host", b"").decode("latin-1")
        # The check stops a page whose own name has been pointed at this machine. Such a page has no key.
        if (self._hosts or not locked) and not self._serves(host):
            return "this server does not answer to that Host; add the name to PGENGINE_ALLOWED_HOSTS"
        # Any page that the user visits can make the browser send a request, but cannot hide its own origin.
        if b"origin" in headers and (sender := headers[b"origin"].decode("latin-1")) not in self._origins:
            origin = sender.partition("://")[2]
            if origin.lower() != host.lower() and _host_name(origin) not in self._hosts:
                return _UNLISTED
        return None

    def _serves_host(self, host: str) -> bool:
        name = _host_name(host)
        return name in self._hosts or is_loopback(name)


def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
