"""Answering action queries, in this process or on an inference worker."""

import asyncio
import json
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from prometheus_client import Histogram
from starlette.concurrency import run_in_threadpool

from pgengine.decisions import options
from pgengine.decisions.asking import Asked
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix64
from pgengine.policy import Policy
from pgengine.query import Query, answer
from pgengine.validation import validate
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.serving import traffic
from pgengine_server.api.serving.group_commit import MOST_ROWS, GroupCommit
from pgengine_server.api.serving.targets import Target, Targets
from pgengine_server.api.serving.threads import compute
from pgengine_server.api.serving.worker_queries import WorkerQueries
from pgengine_server.settings import Settings
from pgengine_server.store import Database, NotFound, decisions
from pgengine_server.store.checkpoints import Checkpoint
from pgengine_server.store.deployments import Deployment
from pgengine_server.store.policy_cache import PolicyCache

# Bytes of query times bytes of policy, which bounds the arithmetic. Past it, some milliseconds' worth, a thread costs
# less than holding up every other request.
_MOST_WORK_ON_THE_LOOP = 2**30
QUERY_SECONDS = Histogram(
    "pgengine_query_seconds",
    "Time that this API process took to answer an action query.",
    buckets=(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
    registry=None,
)


class Inference:
    def __init__(self, settings: Settings, db: Database, targets: Targets, workers: WorkerQueries) -> None:
        self._settings = settings
        self._targets, self._workers = targets, workers
        self._policies = PolicyCache(db, settings.policy_cache_bytes)
        self._log = GroupCommit(partial(decisions.add, db))

    async def act(self, name: str, body: bytes) -> dict[str, Any]:
        began = time.perf_counter()
        target = await self._targets.get(name)
        if "observation_space" not in target.arms[0].info:
            raise InvalidInput.of("policy", "a language model takes no observations; send prompts to its /generate")
        if target.deployment is None:
            result = await self._ask(target.arms[0], body)
        else:
            try:
                result = await self._deployed(target, target.deployment, body)
            except NotFound:  # within the last second, its policy was replaced and then deleted
                self._targets.forget()
                target = await self._targets.get(name)
                assert target.deployment
                result = await self._deployed(target, target.deployment, body)
        QUERY_SECONDS.observe(time.perf_counter() - began)
        return result

    async def _deployed(self, target: Target, deployment: Deployment, body: bytes) -> dict[str, Any]:
        if deployment.logging:
            return await self._decide(target, deployment, deployment.logging["exploration"], body)
        if target.remembers or b'"state"' in body or (deployment.trial and b'"seed"' in body):
            return await traffic.route(target, await asyncio.to_thread(self._parse, body), self._ask)
        return await self._ask(target.pick(), body)

    async def _ask(self, checkpoint: Checkpoint, body: bytes) -> dict[str, Any]:
        if self.needs_worker(checkpoint):
            await asyncio.to_thread(self._parse, body)
            result: Mapping[str, Any] = await self._workers.ask("act", checkpoint.id, body)
        else:
            policy = self._policies.peek(checkpoint.id) or await run_in_threadpool(self._policies.load, checkpoint.id)
            is_quick = len(body) * checkpoint.size <= _MOST_WORK_ON_THE_LOOP
            result = self._answer(policy, body) if is_quick else await asyncio.to_thread(self._answer, policy, body)
        return {**result, "policy_id": checkpoint.id}

    async def _decide(self, target: Target, deployment: Deployment, exploration: float, body: bytes) -> dict[str, Any]:
        is_quick = len(body) * max(arm.size for arm in target.arms) <= _MOST_WORK_ON_THE_LOOP
        asked = await compute(is_quick, lambda: Asked(target.infos[0], self._parse(body), MOST_ROWS))
        arms: list[Matrix64] = []
        for arm in target.arms:
            if self.needs_worker(arm):
                query = await asyncio.to_thread(lambda: json.dumps(asked.as_batch()).encode())
                arms.append(np.array((await self._workers.ask("act", arm.id, query))["probabilities"]))
            else:
                policy: Policy = self._policies.peek(arm.id) or await run_in_threadpool(self._policies.load, arm.id)
                arms.append(
                    await compute(is_quick, options.probabilities_under, policy, asked.observations, asked.allowed)
                )
        result, fell_to, records = await compute(is_quick, asked.decide, arms, target.shares, exploration)
        policy_ids = [target.arms[arm].id for arm in fell_to]
        new = [decisions.NewDecision(deployment, *row) for row in zip(policy_ids, asked.episodes, records, strict=True)]
        ids = await self._log(deployment.number, new)
        if asked.batch is None:
            return {**result, "decision_id": ids[0], "policy_id": policy_ids[0]}
        return {**result, "decision_ids": ids, "policy_id": deployment.policy_id, "policy_ids": policy_ids}

    def needs_worker(self, checkpoint: Checkpoint) -> bool:
        network, settings = checkpoint.info["network"], self._settings
        needs_torch = network.get("images") or network.get("recurrence")
        return bool(needs_torch or settings.inference == "worker" or checkpoint.size > settings.max_api_policy_bytes)

    def _parse(self, body: bytes) -> Query:
        value, most = parse_json(body), self._settings.max_batch_rows
        if isinstance(value, dict) and isinstance(rows := value.get("observations"), list) and len(rows) > most:
            raise InvalidInput.of("observations", f"at most {most} at once, which is PGENGINE_MAX_BATCH_ROWS")
        return validate(Query, value)

    def _answer(self, policy: Policy, body: bytes) -> Mapping[str, Any]:
        return answer(policy, self._parse(body))
