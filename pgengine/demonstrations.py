"""Learning from given actions: a collector that reads them, and an evaluator for when there is no environment."""

from typing import NamedTuple

import numpy as np

from pgengine.errors import Diverged
from pgengine.kernels.compile import Matrix, Matrix64, Stream
from pgengine.kernels.random import integers
from pgengine.policy import Policy
from pgengine.policy_info import LogMark
from pgengine.results import Evaluation
from pgengine.seeding import Purpose
from pgengine.state import Stateful

_ROWS_AT_ONCE = 4096
FEWEST_ROWS_TO_HOLD_OUT = 3


class Demonstrations(NamedTuple):
    """As rows of the observation space and of the action space."""

    observations: Matrix64
    actions: Matrix64
    trained_on: tuple[LogMark, ...] = ()

    def hold_out(self, seed: int) -> tuple["Demonstrations", "HeldOutEvaluator"]:
        """Rows to train on; a twentieth to pick the best checkpoint by; and a twentieth to score it on."""
        order = np.random.default_rng([seed, Purpose.SELECTION]).permutation(len(self.actions))
        held = max(1, len(order) // 20)
        parts = [
            Demonstrations(self.observations[rows], self.actions[rows]) for rows in np.split(order, [held, 2 * held])
        ]
        return parts[2], HeldOutEvaluator(parts[0], parts[1])

    def collector(self, policy: Policy, size: int, stream: Stream) -> "DemonstrationCollector":
        return DemonstrationCollector(self, policy, size, stream)


class DemonstrationCollector(Stateful):
    """Batches drawn with replacement; each row counts as a step."""

    saved = ("stream", "steps")
    restored_exactly = True

    def __init__(self, rows: Demonstrations, policy: Policy, size: int, stream: Stream) -> None:
        observations = policy.layout.begin(rows.observations)  # with every action allowed
        self.table, self.policy, self.stream, self.steps = np.hstack([observations, rows.actions]), policy, stream, 0
        self.places = np.empty(size, np.int64)
        """The rows of the latest batch."""
        policy.encoder.observe(observations)

    def collect(self, mode: int) -> tuple[Matrix, Matrix]:
        """Features, and actions as the distribution would have drawn them."""
        integers(self.stream, len(self.table), self.places)
        batch, width = self.table.take(self.places, axis=0), self.policy.layout.width
        self.steps += len(batch)
        return self.policy.encoder.encode(batch[:, :width]), self.policy.distribution.actions(batch[:, width:])

    def metrics(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        """There is nothing to release."""


class HeldOutEvaluator:
    """Scores a policy by the mean log-likelihood of rows that it did not train on."""

    def __init__(self, selection: Demonstrations, confirmation: Demonstrations) -> None:
        self._rows = {Purpose.SELECTION: selection, Purpose.CONFIRMATION: confirmation}

    def evaluate(self, policy: Policy, deterministic: bool, seed: int, *purpose: int) -> Evaluation:
        (observations, controls, _), distribution, total = self._rows[Purpose(purpose[0])], policy.distribution, 0.0
        for start in range(0, len(controls), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            outputs = policy.actor.predict(policy.encoder.encode(observations[rows]))
            total += distribution.likelihood(outputs, distribution.actions(controls[rows])).log_probs.sum(dtype=float)
        if not np.isfinite(total):
            raise Diverged("held-out log-likelihood")
        score = total / len(controls) - distribution.log_volume
        return Evaluation(metric="log_likelihood", score=score, episodes=0, deterministic=deterministic)

    def close(self) -> None:
        """There is nothing to release."""
