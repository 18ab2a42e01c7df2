"""The checks of Host and Origin, which keep the web pages that a user visits away from the server."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from pgengine_server.api.cors import UNLISTED, listed_origins
from pgengine_server.settings import Settings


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
                return UNLISTED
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
