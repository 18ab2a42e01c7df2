"""The inference worker's role: answer queries from policies kept in memory."""

import jiter

from pgengine.query import Answer, Query, answer
from pgengine.validation import validate
from pgengine_server.settings import Settings
from pgengine_server.store import Database, queries
from pgengine_server.store.policy_cache import PolicyCache


class Inference:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._policies = PolicyCache(db, settings.policy_cache_bytes)

    def task(self, *query_ids: str) -> None:
        for query_id in query_ids:
            queries.answer(self._db, query_id, self._respond)

    def sweep(self) -> None:
        queries.drop_expired(self._db)

    def close(self) -> None:
        """Nothing outlives the process."""

    def _respond(self, request: queries.Request) -> Answer:
        return answer(self._policies.load(request.checkpoint_id), validate(Query, jiter.from_json(request.query)))
