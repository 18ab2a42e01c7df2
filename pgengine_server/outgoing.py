"""Calls to addresses that users name. They go only to hosts that the operator has listed, and follow no redirect."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import overload

import httpx

from pgengine.errors import InvalidInput
from pgengine_server.settings import Names

_PORTS = {"http": 80, "https": 443}
_Headers = Mapping[str, str] | None


def checked(url: str, allowed: Names, field: str) -> httpx.URL:
    """Parsed by the library that will call it, so that the two cannot disagree on the host."""
    try:
        parsed = httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError):
        raise InvalidInput.of(field, "not a valid URL") from None
    if parsed.scheme not in _PORTS or not parsed.raw_host:
        raise InvalidInput.of(field, "must start with http:// or https://, and name a host")
    if parsed.port is not None and not 0 < parsed.port < 2**16:
        raise InvalidInput.of(field, "its port must be from 1 to 65535")
    if parsed.userinfo:
        raise InvalidInput.of(field, "cannot hold a user name or password, because it is stored and shown")
    host = parsed.raw_host.decode()
    host = f"[{host}]" if ":" in host else host
    if {host, f"{host}:{parsed.port or _PORTS[parsed.scheme]}"}.isdisjoint(name.lower() for name in allowed):
        raise InvalidInput.of(field, f"{host} is not one of the hosts in PGENGINE_OUTGOING_HOSTS")
    return parsed


@overload
def post(
    client: httpx.Client, url: str, allowed: Names, body: bytes, headers: _Headers = None
) -> AbstractContextManager[httpx.Response]: ...
@overload
def post(
    client: httpx.AsyncClient, url: str, allowed: Names, body: bytes, headers: _Headers = None
) -> AbstractAsyncContextManager[httpx.Response]: ...
def post(
    client: httpx.Client | httpx.AsyncClient, url: str, allowed: Names, body: bytes, headers: _Headers = None
) -> object:
    """Posts JSON. The response is not yet read, so that the caller can bound it. The list is checked again, as it may
    have changed since the URL was stored.
    """
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", **(headers or {})}
    return client.stream("POST", checked(url, allowed, "url"), content=body, headers=headers, follow_redirects=False)
