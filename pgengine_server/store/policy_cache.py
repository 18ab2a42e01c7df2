"""Loaded policies, for the API and the inference workers. Importing this loads the kernels."""

import threading
from typing import Any

import cachetools

from pgengine.policy import Policy
from pgengine.text.info import refuse_text
from pgengine.text.policy import TextPolicy
from pgengine_server.store import checkpoints
from pgengine_server.store.database import Database

_OVERHEAD_BYTES = 16 * 2**10  # a policy's Python objects, so that tiny ones cannot pile up without bound


class PolicyCache:
    """Least recently used first out, by size. Thread-safe."""

    def __init__(self, db: Database, max_bytes: int) -> None:
        self._lock = threading.RLock()
        loaded = threading.Condition(self._lock)
        # A policy larger than the cache takes all of it, rather than being loaded for every query.
        self._cache = cachetools.LRUCache[str, Any](
            max_bytes, lambda policy: min(policy.nbytes + _OVERHEAD_BYTES, max_bytes)
        )

        @cachetools.cached(self._cache, key=str, condition=loaded)
        def load(checkpoint_id: str) -> Policy:
            refuse_text(checkpoints.resolve(db, checkpoint_id).info, "policy")
            return Policy.from_bytes(checkpoints.file(db, checkpoint_id))

        @cachetools.cached(self._cache, key="text of {}".format, condition=loaded)
        def load_text(checkpoint_id: str) -> TextPolicy:
            return TextPolicy.from_bytes(checkpoints.file(db, checkpoint_id))

        self.load_text = load_text
        self.load = load
        """The policy, from the database if need be; threads that ask together share one load."""

    def peek(self, checkpoint_id: str) -> Policy | None:
        """The policy if it is loaded. Never waits for the database, so an event loop may call it."""
        with self._lock:
            return self._cache.get(checkpoint_id)
