"""Texts as the rollouts and demonstrations that algorithms learn from."""

import numpy as np

from pgengine.collector import Tally
from pgengine.kernels.compile import Ints, Matrix, Vector
from pgengine.kernels.experience import Rollout
from pgengine.seeding import Purpose
from pgengine.state import Stateful
from pgengine.text.writer import Writer


class _Batches(Stateful):
    """Shuffled passes over the training rows. All luck follows from `batches`, which a stall leaves alone."""

    saved = ("batches", "tally")
    restored_exactly = True

    def __init__(self, writer: Writer, rows: Ints, size: int, seed: int) -> None:
        self._writer, self._rows, self._size, self._seed = writer, rows, size, seed
        self.batches, self.tally, self._shuffled = 0, Tally(), (-1, rows)

    @property
    def steps(self) -> int:
        return self.tally.steps

    def metrics(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        """There is nothing to release."""

    def _next_rows(self) -> Ints:
        rows = []
        for count in range(self.batches * self._size, (self.batches + 1) * self._size):
            epoch, place = divmod(count, len(self._rows))
            if self._shuffled[0] != epoch:
                random = np.random.default_rng([self._seed, Purpose.ENVIRONMENTS, epoch])
                self._shuffled = epoch, random.permutation(self._rows)
            rows.append(self._shuffled[1][place])
        return np.array(rows)


class ReferenceCollector(_Batches):
    def collect(self, mode: int) -> tuple[Matrix, Matrix]:
        features = self._writer.actor.show(self._writer.references(self._next_rows()))
        self.batches += 1
        self.tally.steps += len(features)
        return features, features[:, :0]


class TextCollector(_Batches):
    """A rollout is one text after another, as if of a single environment. The last token of each gets its reward."""

    saved = ("sums", "texts")

    def __init__(
        self,
        writer: Writer,
        rows: Ints,
        size: int,
        seed: int,
        *,
        copies: int,
        kl_coef: float,
        hidden: bool,
        mixed: bool,
    ) -> None:
        """Each token pays `kl_coef`·log(π/π_ref). A critic needs `hidden` states, and a `mixed` loss references."""
        super().__init__(writer, rows, size, seed)
        self._options = {"copies": copies, "reference": writer.actor.reference, "hidden": hidden}
        self._kl_coef, self._mixed = kl_coef, mixed
        self._names = [f"reward/{name}" for name in writer.rewards.names]
        self._names += ["rollout/ep_rew_mean", "rollout/ep_len_mean", "rollout/kl"]
        self.sums, self.texts = np.zeros(len(self._names)), 0
        """Of the texts since the last `metrics`."""

    def greedy_rewards(self) -> Vector:
        """For the prompts of the next rollout."""
        return self._writer.play(self._next_rows(), None).returns.astype(np.float32)

    def collect(self, mode: int) -> Rollout:
        rows, random = self._next_rows(), np.random.default_rng([self._seed, Purpose.ACTIONS, self.batches])
        outcome = self._writer.play(rows, random, **self._options)
        written, steps, count = outcome.written, outcome.written.steps, len(outcome.texts)
        features = self._writer.actor.show(written, self._writer.references(rows).texts if self._mixed else ())
        rewards, ends, nothing = np.zeros(len(features)), np.zeros(len(features), np.bool_), np.empty((0, 0))
        ends[written.lengths.cumsum() - 1] = True
        rewards[ends] = outcome.returns
        if self._kl_coef:
            rewards -= self._kl_coef * (steps["log_probs"] - steps["reference_log_probs"])
        self.batches, self.texts = self.batches + 1, self.texts + count
        self.tally.steps += len(features)
        self.sums += [*outcome.scores.sum(0), outcome.returns.sum(), len(features), count * (outcome.kl or 0)]
        return Rollout(
            observations=nothing,
            features=features,
            actions=np.concatenate(written.texts, dtype=np.float32)[:, None],
            log_probs=steps["log_probs"],
            rewards=rewards,
            next_observations=nothing,
            terminated=ends,  # also where max_new_tokens ends it: the task has no future beyond that
            truncated=np.zeros_like(ends),
            discounts=np.ones(len(features), np.float32),
            following=nothing,
        )

    def metrics(self) -> dict[str, float]:
        means = dict(zip(self._names, self.sums / self.texts, strict=True))
        self.sums[:], self.texts = 0, 0
        return {name: mean for name, mean in means.items() if name != "rollout/kl" or self._writer.actor.reference}
