"""Waiting for the database, with one query per tick however many requests wait."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

from starlette.concurrency import run_in_threadpool

from pgengine_server.store import Unavailable

V = TypeVar("V")


class Poller(Generic[V]):
    """Polls only while someone waits. `fetch` gives the values of some keys, and may leave keys out."""

    def __init__(self, fetch: Callable[[Collection[str]], Mapping[str, V]], tick_seconds: float) -> None:
        self._fetch = fetch
        self._tick_seconds = tick_seconds
        self._waiters: dict[asyncio.Future[V | None], tuple[str, V | None]] = {}
        self._task: asyncio.Task[None] | None = None
        self.stopped = False

    async def change(self, key: str, known: V | None, seconds: float) -> V | None:
        """The key's value as soon as it is not `known`; `known` after `seconds`, or once stopped."""
        if self.stopped:
            return known
        waiter: asyncio.Future[V | None] = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = key, known
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll())
        try:
            return await asyncio.wait_for(waiter, seconds)
        except TimeoutError:
            return known
        finally:
            del self._waiters[waiter]

    def stop(self) -> None:
        self.stopped = True
        for waiter, (_, known) in self._waiters.items():
            if not waiter.done():
                waiter.set_result(known)

    async def _poll(self) -> None:
        while self._waiters:
            await asyncio.sleep(self._tick_seconds)
            asked = dict(self._waiters)  # one that comes during the query may know a newer value than it finds
            with suppress(Unavailable):
                values = await run_in_threadpool(self._fetch, {key for key, _ in asked.values()})
                for waiter, (key, known) in asked.items():
                    if values.get(key) != known and not waiter.done():
                        waiter.set_result(values.get(key))
