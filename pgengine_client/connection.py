"""What all calls share: the address, the key, errors, retries, and the ways to page, wait, stream and move files."""

import json
import math
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx

from pgengine_client.errors import ApiError, ClientError, Unreachable

RETRY_PAUSE = 0.25
_ENDED = ("succeeded", "failed", "cancelled")
_LONGEST_POLL = 20.0
_NEVER_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout)


class Connection:
    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, timeout: float = 120, patience: float = 30
    ) -> None:
        url = url or os.environ.get("PGENGINE_URL") or "http://127.0.0.1:8000"
        api_key = (api_key or os.environ.get("PGENGINE_API_KEY", "")).strip()
        # Checked here because the HTTP library's own complaint would quote the key.
        if not (api_key.isascii() and api_key.isprintable()):
            raise ClientError("the API key must be printable ASCII")
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=5))
        except httpx.InvalidURL as error:
            raise ClientError(f"the server's URL is not valid: {error}") from None
        if self._http.base_url.scheme not in ("http", "https"):
            raise ClientError("the server's URL must start with http:// or https://")
        self.url = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")
        self._api_key, self._timeout, self._patience = api_key, timeout, patience
        self._reached = False

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pages(self, path: str, **params: Any) -> Iterator[Any]:
        while True:
            page = self._send("GET", path, params=params).json()
            yield from page["data"]
            if page["next_cursor"] is None:
                return
            params["cursor"] = page["next_cursor"]

    def _submit(self, path: str, request: Mapping[str, Any], idempotency_key: str | None) -> Any:
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return self._send("POST", path, request, headers=headers).json()

    def _wait(self, path: str, timeout: float) -> Any:
        """The job or experiment once it has ended. The server holds each request open."""
        deadline = time.monotonic() + timeout
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_POLL)
            found = self._send("GET", path, params={"wait": seconds}).json()
            if found["status"] in _ENDED:
                return found
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{found['id']} is still {found['status']} after {timeout:g} seconds")

    def _stream(self, path: str, last: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """The id, type and data of each server-sent event after `last`, over as many connections as it takes."""
        while True:
            with closing(self._send("GET", path, headers={"Last-Event-ID": last}, stream=True)) as response:
                if response.status_code == httpx.codes.NO_CONTENT:
                    return
                try:
                    for fields in _events(response):
                        last = fields.get(b"id", b"").decode() or last
                        yield last, fields[b"event"].decode(), json.loads(fields[b"data"])
                except httpx.TransportError:
                    time.sleep(RETRY_PAUSE)

    def _send(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | bytes | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        retry: bool = True,
        stream: bool = False,
    ) -> httpx.Response:
        # NaN is sent as it is, so that the server names the field that holds it.
        content = body if isinstance(body, bytes | None) else json.dumps(body, default=plain)
        request = self._http.build_request(
            method,
            path,
            content=content,
            params={name: value for name, value in (params or {}).items() if value is not None},
            headers={"Content-Type": "application/json", **(headers or {})},
        )
        deadline = math.inf
        while True:
            failure: ClientError
            pause = RETRY_PAUSE
            try:
                response = self._http.send(request, stream=stream)
                self._reached = True
                if response.is_success:
                    return response
                response.read()
                failure, may_pass = _refusal(response), response.status_code in (502, 503, 504)
                if response.status_code == 429:  # nothing was done, so any call may be repeated
                    asked = response.headers.get("retry-after", "")
                    may_pass, pause = True, int(asked) if asked.isdecimal() else 1
                else:
                    may_pass &= retry
            except httpx.TransportError as error:
                failure = Unreachable(f"no answer from {self.url}: {error}")
                may_pass = self._reached if isinstance(error, _NEVER_CONNECTED) else retry
            deadline = min(deadline, time.monotonic() + self._patience)
            if not (may_pass and time.monotonic() + pause <= deadline):
                raise failure
            time.sleep(pause)

    def _upload(self, target: str, path: str | os.PathLike[str], params: Mapping[str, Any], *, retry: bool) -> Any:
        content, headers = Path(path).read_bytes(), {"Content-Type": "application/octet-stream"}
        return self._send("POST", target, content, params=params, headers=headers, retry=retry).json()

    def _save(self, source: str, path: str | os.PathLike[str], **params: Any) -> Path:
        """Streams to a file. A download that breaks off leaves `path` as it was."""
        target = Path(path)
        partial = Path(f"{target}.{uuid.uuid4().hex[:8]}.part")
        try:
            with closing(self._send("GET", source, params=params, stream=True)) as response, partial.open("wb") as file:
                file.writelines(response.iter_bytes())
            return partial.replace(target)
        except httpx.TransportError as error:
            raise Unreachable(f"the download from {self.url} broke off: {error}") from None
        except OSError as error:  # which names the partial file
            raise OSError(error.errno, error.strerror, str(target)) from None
        finally:
            partial.unlink(missing_ok=True)


def _refusal(response: httpx.Response) -> ApiError:
    if response.headers.get("content-type") == "application/problem+json":
        return ApiError(response.status_code, response.json())
    # A proxy in between answers in its own format.
    detail = f"the server answered {response.status_code} {response.reason_phrase}"
    return ApiError(response.status_code, {"title": response.reason_phrase, "detail": detail})


def _events(response: httpx.Response) -> Iterator[dict[bytes, bytes]]:
    # Split as bytes: the lines of decoded text would also break at separators such as U+2028 inside the data.
    pending = b""
    for chunk in response.iter_bytes():
        *blocks, pending = (pending + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
            if b"data" in fields:
                yield fields


def path_of(*parts: str) -> str:
    if wrong := {"", ".", ".."}.intersection(parts):  # these would lead to another path
        raise ClientError(f"{wrong.pop()!r} is not an id or a name")
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")
