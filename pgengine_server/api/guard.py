"""Who may call: the checks of Host, Origin and key that every request passes."""

import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from pgengine_server.api.problems import problem
from pgengine_server.settings import Settings, StartupError


def check_exposure(settings: Settings, host: str) -> None:
    """Raise StartupError if listening on `host` would let other machines in without a key."""
    if not (_key(settings) or _is_loopback(host)):
        raise StartupError(f"other machines can reach {host!r}: set PGENGINE_API_KEY, or listen on 127.0.0.1")


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._key = _key(settings)
        self._hosts = {_host_name(host) for host in settings.allowed_hosts} - {""}
        self._serves = lru_cache(64)(self._serves_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        if self._key and scope["path"] == "/health":  # load balancers have no key, and call by address
            return None
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1")
        if not self._serves(host):
            return problem(403, "this server does not answer to that Host; add the name to PGENGINE_ALLOWED_HOSTS")
        # Any page that the user visits can make the browser send a request, but cannot hide its own origin.
        if b"origin" in headers:
            origin = headers[b"origin"].decode("latin-1").partition("://")[2]
            if origin.lower() != host.lower() and _host_name(origin) not in self._hosts:
                return problem(403, "requests from pages of another origin are refused")
        if self._key:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if not (scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._key)):
                detail = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
                return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})
        return None

    def _serves_host(self, host: str) -> bool:
        # The check stops a page whose own name has been pointed at this machine. Such a page has no key.
        if self._key and not self._hosts:
            return True
        name = _host_name(host)
        return name in self._hosts or _is_loopback(name)


def _key(settings: Settings) -> bytes:
    return settings.api_key.get_secret_value().strip().encode() if settings.api_key else b""


def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
