"""Simulators' transitions as ordinary rollouts."""

from typing import Protocol

import numpy as np

from pgengine.collector import Plan, Tally
from pgengine.kernels.distributions import SAMPLE
from pgengine.kernels.experience import COLUMNS, LENGTH, Rollout
from pgengine.policy import Policy
from pgengine.progress import tick
from pgengine.remote import records
from pgengine.remote.exam import Exam
from pgengine.state import State, Stateful, prefixed, section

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

    saved = ("tally", "chunks", "reward", "episodes", "unlearnt", "playing")
    restored_exactly = False

    def __init__(self, feed: Feed, policy: Policy, plan: Plan, gamma: float, kept_episodes: int) -> None:
        self._feed, self._policy, self._size, self._gamma = feed, policy, plan.n_steps, gamma
        self.tally, self.chunks, self.reward = Tally(), 0, 0.0
        self.episodes = np.zeros((kept_episodes, COLUMNS))
        """The latest to have ended, oldest first."""
        self._sorted, self._arrived = np.empty(0, records.finished(policy.layout)), list[records.Records]()
        self._offered: tuple[int, ...] | None = None
        self.best, self.unlearnt = b"", 0
        """The best checkpoint's policy, and the steps that exams have taken."""
        self.exam: Exam | None = None
        self.playing = 0
        """How many copies the last pool left in mid-episode."""

    @property
    def steps(self) -> int:
        return self.tally.steps

    @property
    def _waiting(self) -> int:
        return len(self._sorted) + sum(map(len, self._arrived))

    def ready(self, mode: int, total_steps: int) -> bool:
        """Whether there is a rollout to collect. If not, waits a moment for more."""
        if len(self._sorted) >= self._size:
            return True
        tick()  # simulators that take their time are no hang
        # A short job gathers less, so that it still learns many times from its own newer play.
        wanted = max(1, min(_FRAGMENT * self.playing, _MOST_GATHERED, total_steps // 20, total_steps - self.steps))
        wanted += -wanted % self._size
        if self._waiting >= wanted:
            pool = np.concatenate([self._sorted, *self._arrived])
            self._sorted, self._arrived = pool[pool["source"].argsort(kind="stable")], []
            latest = self._sorted[np.diff(self._sorted["source"], append=-1) != 0]
            self.playing = int((~(latest["terminated"] | latest["truncated"])).sum())
            return True
        # Simulators may run one such pool ahead, so they go on while it is learnt from.
        self._offer(self._policy, mode, wanted + max(wanted, _LEAST_AHEAD))
        if len(rows := self._fetch()):
            self._arrived.append(rows)
            self.episodes = np.concatenate([self.episodes, ended := records.episodes(rows)])[-len(self.episodes) :]
            self.tally.add(ended)
        return False

    def begin_exam(self, policy: Policy) -> None:
        episodes, longest = len(self.episodes) // 2, int(self.episodes[:, LENGTH].max())
        # For the steps already on their way, then for each copy to end its episode and play another, twice over.
        most = 2 * max(self._size, _LEAST_AHEAD) + 4 * (longest + _FRAGMENT) * max(self.playing, episodes)
        self.exam = Exam(policy, episodes, most)

    def examine(self) -> Exam | None:
        """The exam once it is over. Until then, waits a moment for more of it."""
        exam = self.exam
        assert exam
        self._offer(exam.policy, SAMPLE, self._waiting + exam.steps_left)
        tick()
        exam.take(rows := self._fetch())
        self.unlearnt += len(rows)
        self.exam = None if exam.over else exam
        return exam if exam.over else None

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
        packed = {name: rows.view(np.uint8) for name, rows in waiting.items()}
        packed |= prefixed("exam", self.exam.state_dict()) if self.exam else {}
        return super().state_dict() | packed | {"best": np.frombuffer(self.best, np.uint8)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.best = state["best"].tobytes()
        self.exam = Exam.from_state(exam) if (exam := section("exam", state)) else None
        self._sorted, *self._arrived = [state[name].view(self._sorted.dtype) for name in ("sorted", "arrived")]

    def close(self) -> None:
        """The simulators are not ours to close."""

    def _offer(self, policy: Policy, mode: int, ahead: int) -> None:
        limit = self.steps + self.unlearnt + ahead
        if self._offered != (offer := (policy.info.step, self.steps, limit)):
            self._feed.offer(policy, mode, limit)
            self._offered = offer

    def _fetch(self) -> records.Records:
        count, data = self._feed.fetch(self.chunks)
        self.chunks += count
        return np.frombuffer(data, self._sorted.dtype)
