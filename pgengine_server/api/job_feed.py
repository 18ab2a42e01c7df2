"""One reader of what happens to all jobs, shared by every stream of this process."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress

import orjson
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from starlette.concurrency import run_in_threadpool

from pgengine_server.api.job_resources import Job
from pgengine_server.store import Database, Unavailable, changes, job_lists
from pgengine_server.store.changes import Moment

KEEPALIVE_SECONDS = 10
_SHORTEST_TICK_SECONDS, _TICK_SECONDS = 0.02, 0.25
News = dict[str, tuple[str, str]]
"""An event's type and data, by job id."""


class _Listener:
    """Holds only the latest about each job, and past a limit nothing at all, so a slow one cannot pile up events."""

    def __init__(self, moment: Moment | None) -> None:
        self.moment = moment
        self.news: News | None = {}
        """None if the listener has to start afresh."""
        self.woken = asyncio.Event()

    def hear(self, news: News | None, moment: Moment) -> None:
        self.moment = moment
        if news is None or self.news is None:
            self.news = None
        elif news:
            self.news = merged if len(merged := self.news | news) <= changes.MOST else None
        if self.news != {}:
            self.woken.set()

    def take(self) -> bytes:
        """Only the last event has an id, so a reader that is cut off before it gets the whole batch again."""
        events = [("reset", "{}")] if self.news is None else list(self.news.values())
        self.news = {}
        self.woken.clear()
        return b"".join(
            format_sse_event(event=kind, data_str=data, id=str(self.moment) if number == len(events) else None)
            for number, (kind, data) in enumerate(events, 1)
        )


class JobFeed:
    """Reads only while someone listens."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._listeners: set[_Listener] = set()
        self._arrival = asyncio.Event()
        self._reader: asyncio.Task[None] | None = None
        self._stopped = False

    async def stream(self, since: Moment | None) -> AsyncIterator[bytes]:
        listener = _Listener(since)
        self._listeners.add(listener)
        self._arrival.set()
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._keep_reading())
        try:
            while not (self._stopped or self._reader.done()):
                with suppress(TimeoutError):
                    await asyncio.wait_for(listener.woken.wait(), KEEPALIVE_SECONDS)
                yield listener.take() or KEEPALIVE_COMMENT
        finally:
            self._listeners.remove(listener)

    def stop(self) -> None:
        self._stopped = True
        for listener in self._listeners:
            listener.woken.set()

    async def _keep_reading(self) -> None:
        while self._listeners:
            self._arrival.clear()
            listeners = list(self._listeners)
            with suppress(Unavailable):
                now, news = await run_in_threadpool(self._read, {listener.moment for listener in listeners})
                for listener in listeners:
                    listener.hear(news[listener.moment], now)
            await asyncio.sleep(_SHORTEST_TICK_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._arrival.wait(), _TICK_SECONDS)

    def _read(self, moments: Collection[Moment | None]) -> tuple[Moment, dict[Moment | None, News | None]]:
        """Only a listener that has just resumed is at another moment than the rest."""
        now = changes.now(self._db)
        return now, {moment: self._news(moment, now) if moment else None for moment in moments}

    def _news(self, then: Moment, now: Moment) -> News | None:
        ids = changes.between(self._db, then, now)
        if not ids:
            return None if ids is None else {}
        gone = {job_id: ("deleted", orjson.dumps({"id": job_id}).decode()) for job_id in ids}
        found = job_lists.page(self._db, ids=ids, limit=len(ids)).data
        return gone | {job.id: ("job", Job.of(job).model_dump_json()) for job in found}
