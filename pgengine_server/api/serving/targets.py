"""What the name in a query stands for, at most a second out of date while the database answers."""

import asyncio
import random
from contextlib import suppress
from functools import cached_property

from cachetools import LRUCache, TTLCache
from starlette.concurrency import run_in_threadpool

from pgengine.policy_info import PolicyInfo
from pgengine_server.store import Conflict, Database, NotFound, Unavailable, deployments
from pgengine_server.store.checkpoints import Checkpoint

_FRESH_SECONDS = 0.9
_PATIENCE_SECONDS = 1  # for a database that hangs, if the name is known from before
_MOST_NAMES = 4096


class Target:
    """A checkpoint, or a deployment's policy and any trial's: the arms."""

    def __init__(self, deployment: deployments.Deployment | None, arms: list[Checkpoint]) -> None:
        self.deployment, self.arms = deployment, arms
        share = deployment.trial["share"] if deployment and deployment.trial else None
        self.shares: list[float] = [1 - share, share] if share else [1]

    @cached_property
    def infos(self) -> list[PolicyInfo]:
        return [PolicyInfo.model_validate(arm.info) for arm in self.arms]

    @cached_property
    def remembers(self) -> bool:
        return any(info.remembers for info in self.infos)

    def pick(self, seed: int | None = None) -> Checkpoint:
        draw = random.random if seed is None else random.Random(seed).random
        return self.arms[draw() >= self.shares[0]]


class Targets:
    def __init__(self, db: Database) -> None:
        self._db = db
        # Lookups rather than their results: requests share one, and its age counts from before it read anything.
        self._fresh: TTLCache[str, asyncio.Task[Target]] = TTLCache(_MOST_NAMES, _FRESH_SECONDS)
        self._known = LRUCache[str, Target](_MOST_NAMES)
        self._overdue: dict[str, asyncio.Task[Target]] = {}

    async def get(self, name: str) -> Target:
        try:
            lookup = self._fresh[name]
        except KeyError:
            lookup = self._fresh[name] = asyncio.create_task(self._look_up(name))
        try:
            return await lookup
        except Exception:
            self._fresh.pop(name, None)  # a job's first checkpoint serves at once
            raise

    def forget(self) -> None:
        self._fresh.clear()

    async def _look_up(self, name: str) -> Target:
        known = self._known.get(name)
        if known is None:
            return await self._read(name)
        if name in self._overdue:
            return known
        reading = asyncio.create_task(self._read(name))
        if (await asyncio.wait([reading], timeout=_PATIENCE_SECONDS))[0]:
            with suppress(Unavailable):
                return reading.result()
        else:
            self._overdue[name] = reading
            reading.add_done_callback(
                lambda _: (self._overdue.pop(name, None), reading.cancelled() or reading.exception())
            )
        return known

    async def _read(self, name: str) -> Target:
        try:
            found = self._known[name] = Target(*await run_in_threadpool(deployments.target, self._db, name))
        except (NotFound, Conflict):
            self._known.pop(name, None)
            raise
        for arm in found.arms:  # answers show these ids, so a caller may turn to one while the database is away
            if arm.id not in self._known:
                self._known[arm.id] = Target(None, [arm])
        return found
