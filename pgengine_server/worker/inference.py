"""The inference worker's role: take queries when woken, and reply."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import cachetools

from pgengine_server.settings import Settings
from pgengine_server.store import Database, queries
from pgengine_server.worker import playing

if TYPE_CHECKING:
    from pgengine_server.worker.answering import Answering


class Inference:
    def __init__(self, db: Database, settings: Settings, *, lazy: bool) -> None:
        self._db, self._play = db, partial(playing.play, db, settings)
        self._slow = ThreadPoolExecutor(1)

        @cachetools.cached({}, condition=threading.Condition())
        def answering() -> "Answering":
            from pgengine_server.worker.answering import Answering

            return Answering(db, settings)

        self._answering = answering
        if not lazy:
            answering()

    def task(self, *query_ids: str) -> None:
        for query_id in query_ids:
            if query_id.startswith("play_"):  # an episode takes seconds, so it queues apart from queries
                played = self._slow.submit(queries.answer, self._db, query_id, self._play)
                played.add_done_callback(Future.result)  # which logs a failure
            else:
                queries.answer(self._db, query_id, lambda request: self._answering().respond(request))

    def sweep(self) -> None:
        queries.drop_expired(self._db)

    def close(self) -> None:
        self._slow.shutdown(wait=False)
