"""The inference worker's role: answer queries from policies kept in memory."""

from collections.abc import Callable, Mapping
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

    def task(self, *query_ids: str) -> None:
        for query_id in query_ids:
            queries.answer(self._db, query_id, lambda request: _OPERATIONS[request.operation](self._means, request))

    def sweep(self) -> None:
        queries.drop_expired(self._db)

    def close(self) -> None:
        """Nothing outlives the process."""
