"""A log as what a trainer learns from and is scored on."""

from typing import NamedTuple

import numpy as np

from pgengine.algorithms.offline_pg import Decisions
from pgengine.datasets.dataset import Dataset
from pgengine.decisions import options
from pgengine.decisions.log import Log
from pgengine.demonstrations import DemonstrationCollector, Demonstrations, HeldOutEvaluator
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Stream
from pgengine.kernels.distributions import MASKED
from pgengine.layout import HasSpaces, other_space
from pgengine.policy import Policy
from pgengine.policy_info import LogMark
from pgengine.results import Evaluation, Metric
from pgengine.seeding import Purpose
from pgengine.spaces import Space

_PARTS = 10


def check_log(dataset: Dataset, job: HasSpaces) -> None:
    dataset.info.require_log()
    if space := other_space(dataset.info, job):
        raise InvalidInput.of("dataset", f"was logged with another {space} than this job has")
    if (episodes := int(dataset.extras["episode"][-1]) + 1) < _PARTS:
        raise InvalidInput.of("dataset", f"needs {_PARTS} episodes, or decisions outside any, and has {episodes}")


class LoggedDecisions(NamedTuple):
    log: Log
    trained_on: tuple[LogMark, ...]

    @classmethod
    def of(cls, dataset: Dataset, observation_space: Space, action_space: Space) -> "LoggedDecisions":
        return cls(Log.of(dataset, observation_space, action_space), (dataset.info.require_log(),))

    def hold_out(self, seed: int) -> tuple["LoggedDecisions", "LogEvaluator"]:
        """A tenth of the episodes to pick the best checkpoint by, and a tenth to score it on."""
        parts = self.log.deal(_PARTS, np.random.default_rng([seed, Purpose.SELECTION]))
        return self._replace(log=self.log[parts > 1]), LogEvaluator(self.log[parts == 0], self.log[parts == 1])

    def collector(self, policy: Policy, size: int, stream: Stream) -> "LogCollector":
        return LogCollector(self.log, policy, size, stream)


class LogCollector(DemonstrationCollector):
    def __init__(self, log: Log, policy: Policy, size: int, stream: Stream) -> None:
        super().__init__(Demonstrations(log.observations, log.actions), policy, size, stream)
        if masks := policy.layout.masks:
            self.table[:, policy.layout.width - masks : policy.layout.width] = np.where(log.allowed, 0, MASKED)
        returns = (log.returns - log.returns.mean()) / (log.returns.std() or 1)
        self._outcomes = log.propensities.astype(np.float32), returns.astype(np.float32)

    def collect(self, mode: int) -> Decisions:  # type: ignore[override]
        return Decisions(*super().collect(mode), *(column[self.places] for column in self._outcomes))


class LogEvaluator(HeldOutEvaluator):
    """Scores a policy by the self-normalised estimate of its return, on episodes that it did not train on.

    Over whole episodes a few weights would swamp the rest, so there it scores what training ascends: the return when
    the policy makes one decision, and the logged rule the others.
    """

    def __init__(self, selection: Log, confirmation: Log) -> None:
        self._logs = {Purpose.SELECTION: selection, Purpose.CONFIRMATION: confirmation}
        self._metric: Metric = (
            "estimated_return" if selection.first.all() and confirmation.first.all() else "one_step_return"
        )

    def evaluate(self, policy: Policy, deterministic: bool, seed: int, *purpose: int) -> Evaluation:
        log, choices = self._logs[Purpose(purpose[0])], policy.distribution.choices
        probabilities = options.probabilities_under(policy, log.observations, log.allowed)
        ratios = log.ratios(choices, options.greedy(choices, probabilities) if deterministic else probabilities)
        score, episodes = float(np.average(log.returns, weights=ratios + 1e-300)), int(log.first.sum())
        return Evaluation(metric=self._metric, score=score, episodes=episodes, deterministic=deterministic)
