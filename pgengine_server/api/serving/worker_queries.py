"""Asking an inference worker."""

import asyncio
from codecs import BOM_UTF8
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool

from pgengine_server.api.poller import Poller
from pgengine_server.settings import Settings
from pgengine_server.store import Database, Unavailable, queries, workers
from pgengine_server.store.queries import Operation, Request
from pgengine_server.store.wakeups import Wakeups


class WorkerQueries:
    def __init__(self, settings: Settings, db: Database, wakeups: Wakeups) -> None:
        self._settings, self._db, self._wakeups = settings, db, wakeups
        self._replies = Poller(partial(queries.collect, db), tick_seconds=0.002)

    async def ask(self, operation: Operation, checkpoint_id: str, body: bytes) -> dict[str, Any]:
        """`body` is JSON that the caller has validated. Raises what the worker did."""
        seconds = self._settings.inference_timeout_seconds
        request = Request(operation, checkpoint_id, body.removeprefix(BOM_UTF8))
        query_id, crew = await run_in_threadpool(self._submit, request)
        # One waiter for the whole time, because a reply is collected only once.
        reply = asyncio.create_task(self._replies.change(query_id, None, seconds))
        try:
            while not (await asyncio.wait([reply], timeout=1))[0]:
                before, crew = crew, await run_in_threadpool(self._crew)
                if crew != before:  # a worker that died may have taken the wake-up with it
                    await run_in_threadpool(self._wakeups.inference, query_id)
        finally:
            reply.cancel()
        if (packed := reply.result()) is None:
            raise Unavailable(f"no inference worker answered within {seconds:g} s")
        return queries.unpack(packed)

    def _submit(self, request: Request) -> tuple[str, set[str]]:
        crew = self._crew()
        query_id = queries.submit(self._db, request, self._settings.inference_timeout_seconds)
        if not self._wakeups.inference(query_id):
            raise Unavailable("the broker is unavailable")
        return query_id, crew

    def _crew(self) -> set[str]:
        if alive := workers.alive(self._db, "inference"):
            return {worker.id for worker in alive}
        raise Unavailable("this needs an inference worker, and none is running")
