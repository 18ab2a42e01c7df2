"""Simulators' transitions as ordinary rollouts, and their episodes as the evaluation."""

from typing import Protocol

import numpy as np

from pgengine.collector import Plan, Tally
from pgengine.errors import Diverged
from pgengine.evaluation import summary
from pgengine.kernels.experience import COLUMNS, DISCOUNTED, LENGTH, RETURN, Rollout
from pgengine.objective import Objective
from pgengine.policy import Policy
from pgengine.progress import tick
from pgengine.remote import records
from pgengine.results import Evaluation
from pgengine.seeding import Purpose
from pgengine.state import State, Stateful

# Steps of each copy that are gathered before learning. Fewer, and advantages would lean on the critic alone.
_FRAGMENT = 16
_MOST_GATHERED, _LEAST_AHEAD = 2**17, 256


class Feed(Protocol):
    """The way to the simulators."""

    def offer(self, policy: Policy, mode: int, limit: int) -> None:
        """Has them play this policy, and wait once they have sent `limit` steps in all."""

    def fetch(self, after: int) -> tuple[int, bytes]:
        """How many chunks have come since the first `after`, and their records. Waits only a moment for any."""


class RemoteCollector(Stateful):
    """A rollout is one copy's steps after another's, as if of a single environment that is truncated between them."""

    saved = ("tally", "chunks", "reward", "episodes")
    restored_exactly = False

    def __init__(self, feed: Feed, policy: Policy, plan: Plan, gamma: float, kept_episodes: int) -> None:
        self._feed, self._policy, self._size, self._gamma = feed, policy, plan.n_steps, gamma
        self.tally, self.chunks, self.reward = Tally(), 0, 0.0
        self.episodes = np.zeros((kept_episodes, COLUMNS))
        """The latest to have ended, oldest first."""
        self._sorted, self._arrived = np.empty(0, records.finished(policy.layout)), list[records.Records]()
        self._offered: tuple[int, int] | None = None
        self._playing = 0
        """How many copies the last pool left in mid-episode."""

    @property
    def steps(self) -> int:
        return self.tally.steps

    def ready(self, mode: int, total_steps: int) -> bool:
        """Whether there is a rollout to collect. If not, waits a moment for more."""
        if len(self._sorted) >= self._size:
            return True
        tick()  # simulators that take their time are no hang
        # A short job gathers less, so that it still learns many times from its own newer play.
        wanted = max(1, min(_FRAGMENT * self._playing, _MOST_GATHERED, total_steps // 20, total_steps - self.steps))
        wanted += -wanted % self._size
        if len(self._sorted) + sum(map(len, self._arrived)) >= wanted:
            pool = np.concatenate([self._sorted, *self._arrived])
            self._sorted, self._arrived = pool[pool["source"].argsort(kind="stable")], []
            latest = self._sorted[np.diff(self._sorted["source"], append=-1) != 0]
            self._playing = int((~(latest["terminated"] | latest["truncated"])).sum())
            return True
        # Simulators may run one such pool ahead, so they go on while it is learnt from.
        if self._offered != (offer := (self.steps, self.steps + wanted + max(wanted, _LEAST_AHEAD))):
            self._feed.offer(self._policy, mode, offer[1])
            self._offered = offer
        count, data = self._feed.fetch(self.chunks)
        if count:
            self._take(np.frombuffer(data, self._sorted.dtype))
            self.chunks += count
        return False

    def collect(self, mode: int) -> Rollout:
        rows, rest = self._sorted[: self._size], self._sorted[self._size :]
        self._sorted, step = rest, rows["step"]
        observations, following = step["observation"].copy(), rows["next_observation"].copy()
        # A retried step may have had another outcome the second time, so rows of one copy need not join up either.
        after = np.concatenate([rows[1:], rest[: len(rest) >= self._size]])  # less than a rollout is sorted anew
        joined, count = np.zeros(len(rows), np.bool_), len(after)
        joined[:count] = (after["source"] == rows["source"][:count]) & (
            after["step"]["observation"] == following[:count]
        ).all(axis=1)
        rewards, terminated, encoder = rows["reward"].copy(), rows["terminated"].copy(), self._policy.encoder
        self.tally.steps += len(rows)
        self.tally.totals += len(rows), rewards.sum()
        self.reward += float(rewards.sum())
        encoder.observe(observations)
        return Rollout(
            observations=observations,
            features=encoder.encode(observations),
            actions=step["action"].copy(),
            log_probs=step["log_prob"].copy(),
            rewards=rewards,
            next_observations=following,
            terminated=terminated,
            truncated=rows["truncated"] | ~(joined | terminated),
            discounts=(self._gamma ** (step["length"] - 1)).astype(np.float32),
            following=following[-1:],
        )

    def metrics(self) -> dict[str, float]:
        return self.tally.metrics()

    def state_dict(self) -> State:
        waiting = {"sorted": self._sorted, "arrived": np.concatenate([self._sorted[:0], *self._arrived])}
        return super().state_dict() | {name: rows.view(np.uint8) for name, rows in waiting.items()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._sorted, *self._arrived = [state[name].view(self._sorted.dtype) for name in ("sorted", "arrived")]

    def close(self) -> None:
        """The simulators are not ours to close."""

    def _take(self, rows: records.Records) -> None:
        self._arrived.append(rows)
        last = rows["step"][rows["terminated"] | rows["truncated"]]
        ended = np.zeros((len(last), COLUMNS))
        ended[:, RETURN], ended[:, LENGTH], ended[:, DISCOUNTED] = last["total"], last["length"], last["discounted"]
        self.episodes = np.concatenate([self.episodes, ended])[-len(self.episodes) :]
        self.tally.add(ended)


class RecentEpisodes:
    """Scores the policy in training by the simulators' latest episodes: their time may be too dear to spend on more.

    Every other episode picks the best checkpoint, and the rest report on it.
    """

    plays = False

    def __init__(self, collector: RemoteCollector, objective: Objective) -> None:
        self._collector, self._objective = collector, objective

    def evaluate(self, policy: Policy, deterministic: bool, seed: int, *purpose: int) -> Evaluation:
        collector = self._collector
        episodes = collector.episodes[collector.episodes[:, LENGTH] > 0]
        if len(episodes) > 1:
            return summary(episodes[purpose[0] == Purpose.CONFIRMATION :: 2], self._objective, deterministic)
        score = collector.reward / collector.steps
        if not np.isfinite(score):
            raise Diverged("reward")
        return Evaluation(metric="reward_per_step", score=score, episodes=0, deterministic=deterministic)

    def close(self) -> None:
        """There is nothing to release."""
