"""Writes that share a transaction with those that came while the last one was on its way to the disk."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from starlette.concurrency import run_in_threadpool

T = TypeVar("T")
R = TypeVar("R")
MOST_ROWS = 10_000
"""Of one request, and of one transaction."""


class GroupCommit(Generic[T, R]):
    """`write` commits rows under one key, and gives a result for each."""

    def __init__(self, write: Callable[[int, Sequence[T]], Sequence[R]]) -> None:
        self._write = write
        self._queues: dict[int, deque[tuple[Sequence[T], asyncio.Future[list[R]]]]] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def __call__(self, key: int, rows: Sequence[T]) -> list[R]:
        done: asyncio.Future[list[R]] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(key, deque()).append((rows, done))
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._drain(key))
        return await asyncio.shield(done)

    async def _drain(self, key: int) -> None:
        queue = self._queues[key]
        while queue:
            sizes = itertools.accumulate(len(rows) for rows, _ in queue)
            group = [queue.popleft() for _ in range(max(1, sum(size <= MOST_ROWS for size in sizes)))]
            try:
                results = iter(await run_in_threadpool(self._write, key, [row for rows, _ in group for row in rows]))
            except Exception as error:
                for _, done in group:
                    done.set_exception(error)
            else:
                for rows, done in group:
                    done.set_result(list(itertools.islice(results, len(rows))))
        del self._queues[key], self._tasks[key]
