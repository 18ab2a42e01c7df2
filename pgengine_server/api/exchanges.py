"""Answering remote simulators. Any API process can take any step, as all that is remembered is in the database."""

import time
from functools import lru_cache, partial
from typing import Any, NamedTuple

from starlette.concurrency import run_in_threadpool

from pgengine.algorithms import ALGORITHMS
from pgengine.layout import Layout
from pgengine.policy import Policy
from pgengine.remote.exchange import Exchange, Step
from pgengine.spec import TrainSpec
from pgengine.validation import validate
from pgengine_server.api.inputs import parse_json
from pgengine_server.api.poller import Poller
from pgengine_server.store import Conflict, Database, NotFound, Unavailable, feeds, jobs, keys
from pgengine_server.store.feeds import Feed
from pgengine_server.store.wakeups import Wakeups

HOLD_SECONDS = 20
"""How long an answer is held back for a learner that is behind, before the simulator is told to ask again."""


class _Job(NamedTuple):
    number: int
    layout: Layout
    gamma: float
    secret: str


class _Turn(NamedTuple):
    job: _Job
    exchange: Exchange
    feed: Feed


class Exchanges:
    def __init__(self, db: Database, wakeups: Wakeups) -> None:
        self._db, self._wakeups = db, wakeups
        self._feeds = Poller(partial(feeds.states, db), tick_seconds=0.003)
        self._job = lru_cache(256)(self._read_job)
        self._policy = lru_cache(32)(self._read_policy)

    async def step(self, job_id: str, body: bytes) -> dict[str, Any]:
        began = time.monotonic()
        turn, answer = await run_in_threadpool(self._take, job_id, body)
        while answer is None:
            seconds = began + HOLD_SECONDS - time.monotonic()
            if seconds <= 0 or self._feeds.stopped:
                state = "behind" if turn.feed.status == "running" else turn.feed.status
                raise Unavailable(f"the learner is {state}; send the same step again, and it will count once")
            if (feed := await self._feeds.change(job_id, turn.feed, seconds, began)) is None:
                raise NotFound("the job has been deleted")
            turn = turn._replace(feed=feed)
            answer = await run_in_threadpool(self._answer, turn)
        return answer

    def stop(self) -> None:
        self._feeds.stop()

    def _take(self, job_id: str, body: bytes) -> tuple[_Turn, dict[str, Any] | None]:
        job = self._job(job_id)
        exchange = Exchange(validate(Step, parse_json(body)), job.layout, job.gamma, job.secret)
        rows = exchange.transitions
        feed = feeds.send(self._db, job.number, exchange.simulator, exchange.number, len(rows), rows.tobytes())
        turn = _Turn(job, exchange, feed)
        return turn, self._answer(turn)

    def _answer(self, turn: _Turn) -> dict[str, Any] | None:
        """None while the simulator has to wait."""
        job, exchange, feed = turn
        if feed.ended:
            nothing = {"actions": [None] * exchange.copies} if exchange.batch else {"action": None}
            return nothing | {"state": None, "status": feed.status, "done": True}
        if feed.aside:
            feeds.line_up(self._db, job.number)
            self._wakeups.training()
        if feed.version is None or not feed.open:
            return None
        if exchange.simulator is None:
            exchange.simulator = feeds.connect(self._db, job.number, exchange.copies)
        answer = exchange.answer(self._policy(job.number, feed.version), feed.mode)
        return answer | {"status": feed.status, "done": False}

    def _read_job(self, job_id: str) -> _Job:
        job = jobs.get(self._db, job_id)
        if (job.spec.get("environment") or {}).get("type") != "remote":
            raise Conflict('only a job whose environment has the type "remote" takes steps from simulators')
        spec = TrainSpec.model_validate(job.spec)
        hp = ALGORITHMS[spec.algorithm].Hyperparameters.model_validate(spec.hyperparameters)
        return _Job(job.number, hp.layout(spec.task), hp.maximised.gamma, keys.seal(self._db, "state") + job_id)

    def _read_policy(self, job: int, version: int) -> Policy:
        """It may be newer than `version`, which does no harm: each action keeps the probability that it really had."""
        return Policy.from_bytes(feeds.policy(self._db, job))
