"""Waiting for the database, with one query per tick however many requests wait."""

import asyncio
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from typing import Generic

from starlette.concurrency import run_in_threadpool
from typing_extensions import TypeVar

from pgengine_server.store import Unavailable

V = TypeVar("V")
K = TypeVar("K", bound=Hashable, default=str)
# Polls take CPU from trainers, so they thin out as a wait goes on, and add about this share to it.
_DELAY_SHARE, _LONGEST_TICK_SECONDS = 0.1, 0.1


class Poller(Generic[V, K]):
    """Polls only while someone waits. `fetch` gives the values of some keys, and may leave keys out."""

    def __init__(self, fetch: Callable[[Collection[K]], Mapping[K, V]], tick_seconds: float) -> None:
        self._fetch = fetch
        self._tick_seconds = tick_seconds
        self._waiters: dict[asyncio.Future[V | None], tuple[K, V | None, float]] = {}
        self._arrival = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self.stopped = False

    async def change(self, key: K, known: V | None, seconds: float, since: float | None = None) -> V | None:
        """The key's value as soon as it is not `known`; `known` after `seconds`, or once stopped.

        `since` is when the caller began to wait, on the monotonic clock, if that was before this call.
        """
        if self.stopped:
            return known
        waiter: asyncio.Future[V | None] = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = key, known, since or time.monotonic()
        self._arrival.set()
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
        for waiter, (_, known, _) in self._waiters.items():
            if not waiter.done():
                waiter.set_result(known)

    async def _poll(self) -> None:
        while self._waiters:
            self._arrival.clear()
            await asyncio.sleep(self._tick_seconds)
            waited = time.monotonic() - max((since for *_, since in self._waiters.values()), default=0)
            if (longer := min(_DELAY_SHARE * waited, _LONGEST_TICK_SECONDS) - self._tick_seconds) > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._arrival.wait(), longer)
            asked = dict(self._waiters)  # one that comes during the query may know a newer value than it finds
            with suppress(Unavailable):
                values = await run_in_threadpool(self._fetch, {key for key, *_ in asked.values()})
                for waiter, (key, known, _) in asked.items():
                    if values.get(key) != known and not waiter.done():
                        waiter.set_result(values.get(key))
