"""Answering action queries, in this process or on an inference worker."""

import asyncio
from collections.abc import Mapping
from typing import Any

from cachetools import TTLCache
from starlette.concurrency import run_in_threadpool

from pgengine.policy import Policy
from pgengine.query import Query, answer
from pgengine.validation import validate
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.worker_queries import WorkerQueries
from pgengine_server.settings import Settings
from pgengine_server.store import Database, checkpoints
from pgengine_server.store.checkpoints import Checkpoint
from pgengine_server.store.policy_cache import PolicyCache

_NAME_SECONDS = 0.9
# Bytes of query times bytes of policy, which bounds the arithmetic. Past it, some milliseconds' worth, a thread costs
# less than holding up every other request.
_MOST_WORK_ON_THE_LOOP = 2**30


class Inference:
    def __init__(self, settings: Settings, db: Database, workers: WorkerQueries) -> None:
        self._settings = settings
        self._db = db
        self._workers = workers
        self._policies = PolicyCache(db, settings.policy_cache_bytes)
        # Lookups rather than their results: requests share one, and its age counts from before it read anything.
        self._names: TTLCache[str, asyncio.Task[Checkpoint]] = TTLCache(4096, _NAME_SECONDS)

    async def act(self, name: str, body: bytes) -> dict[str, Any]:
        checkpoint = await self._resolve(name)
        network = checkpoint.info["network"]
        needs_torch = network.get("images") or network.get("recurrence")
        if needs_torch or self._settings.inference == "worker" or checkpoint.size > self._settings.max_api_policy_bytes:
            await run_in_threadpool(lambda: validate(Query, parse_json(body)))
            result: Mapping[str, Any] = await self._workers.ask("act", checkpoint.id, body)
        else:
            policy = self._policies.peek(checkpoint.id) or await run_in_threadpool(self._policies.load, checkpoint.id)
            is_quick = len(body) * checkpoint.size <= _MOST_WORK_ON_THE_LOOP
            result = _answer(policy, body) if is_quick else await run_in_threadpool(_answer, policy, body)
        return {**result, "policy_id": checkpoint.id}

    def forget_names(self) -> None:
        self._names.clear()

    async def _resolve(self, name: str) -> Checkpoint:
        lookup = self._names.get(name)
        if lookup is None:
            lookup = self._names[name] = asyncio.create_task(run_in_threadpool(checkpoints.resolve, self._db, name))
        try:
            return await lookup
        except Exception:
            self._names.pop(name, None)  # a job's first checkpoint serves at once
            raise


def _answer(policy: Policy, body: bytes) -> Mapping[str, Any]:
    return answer(policy, validate(Query, parse_json(body)))
