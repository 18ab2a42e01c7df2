"""Answering action queries, in this process or on an inference worker."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Mapping
from functools import partial
from typing import Any

from cachetools import TTLCache
from starlette.concurrency import run_in_threadpool

from pgengine.policy import Policy
from pgengine.query import Query, answer
from pgengine.validation import validate
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.poller import Poller
from pgengine_server.settings import Settings
from pgengine_server.store import Database, Unavailable, checkpoints, queries, workers
from pgengine_server.store.checkpoints import Checkpoint
from pgengine_server.store.policy_cache import PolicyCache
from pgengine_server.store.wakeups import Wakeups

_NAME_SECONDS = 0.9
# Bytes of query times bytes of policy, which bounds the arithmetic. Past it, some milliseconds' worth, a thread costs
# less than holding up every other request.
_MOST_WORK_ON_THE_LOOP = 2**30


class Inference:
    def __init__(self, settings: Settings, db: Database, wakeups: Wakeups) -> None:
        self._settings = settings
        self._db = db
        self._wakeups = wakeups
        self._policies = PolicyCache(db, settings.policy_cache_bytes)
        # Lookups rather than their results: requests share one, and its age counts from before it read anything.
        self._names: TTLCache[str, asyncio.Task[Checkpoint]] = TTLCache(4096, _NAME_SECONDS)
        self._replies = Poller(partial(queries.collect, db), tick_seconds=0.002)

    async def act(self, name: str, body: bytes) -> dict[str, Any]:
        checkpoint = await self._resolve(name)
        network = checkpoint.info["network"]
        needs_torch = network.get("images") or network.get("recurrence")
        if needs_torch or self._settings.inference == "worker" or checkpoint.size > self._settings.max_api_policy_bytes:
            result = await self._ask_worker(checkpoint.id, body)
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

    async def _ask_worker(self, checkpoint_id: str, body: bytes) -> Mapping[str, Any]:
        seconds = self._settings.inference_timeout_seconds
        query_id = await run_in_threadpool(self._submit, checkpoint_id, body)
        # One waiter for the whole time, because a reply is collected only once.
        reply = asyncio.create_task(self._replies.change(query_id, None, seconds))
        try:
            while not (await asyncio.wait([reply], timeout=1))[0]:
                await run_in_threadpool(self._require_worker)
        finally:
            reply.cancel()
        if (packed := reply.result()) is None:
            raise Unavailable(f"no inference worker answered within {seconds:g} s")
        return queries.unpack(packed)

    def _submit(self, checkpoint_id: str, body: bytes) -> str:
        validate(Query, parse_json(body))
        request = body.removeprefix(BOM_UTF8)  # as it came, so that the worker sees what this process would
        self._require_worker()
        query_id = queries.submit(self._db, checkpoint_id, request, self._settings.inference_timeout_seconds)
        if not self._wakeups.inference(query_id):
            raise Unavailable("the broker is unavailable")
        return query_id

    def _require_worker(self) -> None:
        if not workers.alive(self._db, "inference"):
            raise Unavailable("this policy answers on an inference worker, and none is running")


def _answer(policy: Policy, body: bytes) -> Mapping[str, Any]:
    return answer(policy, validate(Query, parse_json(body)))
