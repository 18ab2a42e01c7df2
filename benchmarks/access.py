"""The CPU time that a request's id, key, scope and rate add to a query, around an app that does nothing."""

import asyncio
import tempfile
import time
from contextlib import closing
from pathlib import Path

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pgengine_server import store
from pgengine_server.api.access.guard import Guard
from pgengine_server.api.access.keyring import Keyring
from pgengine_server.api.tracing import Tracing
from pgengine_server.settings import Settings
from pgengine_server.store import keys

REQUESTS = 20_000


async def nothing(_: Scope, __: Receive, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"{}"})


async def microseconds(app: ASGIApp, token: str) -> float:
    async def send(message: Message) -> None:
        assert message.get("status", 200) == 200

    receive = asyncio.Queue[Message]().get
    headers = [(b"host", b"localhost"), (b"content-length", b"40"), (b"authorization", f"Bearer {token}".encode())]
    scope = {"type": "http", "method": "POST", "path": "/v1/policies/shop/act", "query_string": b"", "headers": headers}
    began = time.process_time()
    for _ in range(REQUESTS):
        await app(scope, receive, send)
    return (time.process_time() - began) / REQUESTS * 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=Path(folder), database_url=None, max_requests_per_second=1e9)
        store.migrate(settings)
        with closing(store.connect(settings)) as db:
            tokens = {scope: keys.create(db, scope, [scope])[1] for scope in ("admin", "query:shop")}
            guard = Guard(nothing, settings, Keyring(db, settings))
            cases = {"nothing": (nothing, ""), "request id": (Tracing(nothing), "")}
            for name, (app, token) in (cases | {f"{scope} key": (guard, key) for scope, key in tokens.items()}).items():
                print(f"{name}: {min(asyncio.run(microseconds(app, token)) for _ in range(5)):.1f} µs")


if __name__ == "__main__":
    main()
