"""The inference worker's role: answer queries from policies kept in memory."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jiter

from pgengine.query import Query, answer
from pgengine.validation import validate
from pgengine_server.settings import Settings
from pgengine_server.store import Database, queries
from pgengine_server.store.policy_cache import PolicyCache
from pgengine_server.store.queries import Operation, Request
from pgengine_server.worker import exporting, generating, playing
from pgengine_server.worker.answering import Answering


def _act(means: Answering, request: Request) -> Mapping[str, Any]:
    return answer(means.policies.load(request.checkpoint_id), validate(Query, jiter.from_json(request.query)))


_OPERATIONS: dict[Operation, Callable[[Answering, Request], Mapping[str, Any]]] = {
    "act": _act,
    "generate": generating.generate,
    "play": playing.play,
    "export": exporting.export,
}


class Inference:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._means = Answering(db, settings, PolicyCache(db, settings.policy_cache_bytes))
        self._slow = ThreadPoolExecutor(1)

    def task(self, *query_ids: str) -> None:
        for query_id in query_ids:
            if query_id.startswith("play_"):  # an episode takes seconds, so it queues apart from queries
                self._slow.submit(self._answer, query_id).add_done_callback(Future.result)  # which logs a failure
            else:
                self._answer(query_id)

    def sweep(self) -> None:
        queries.drop_expired(self._db)

    def close(self) -> None:
        self._slow.shutdown(wait=False)

    def _answer(self, query_id: str) -> None:
        queries.answer(self._db, query_id, lambda request: _OPERATIONS[request.operation](self._means, request))
