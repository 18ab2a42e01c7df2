"""What a job maximises, and how episodes are scored by it."""

import math
from typing import Literal, NamedTuple

from pgengine.kernels.compile import Matrix64
from pgengine.kernels.experience import DISCOUNTED, LENGTH, RETURN
from pgengine.results import Metric

Name = Literal["discounted", "start_value", "average_reward", "average_value"]
_METRICS: dict[Name, Metric] = {"discounted": "return", "start_value": "discounted_return"}


class Objective(NamedTuple):
    name: Name = "discounted"
    gamma: float = 1.0

    @property
    def average(self) -> bool:
        return self.name in ("average_reward", "average_value")

    @property
    def metric(self) -> Metric:
        return _METRICS.get(self.name, "reward_per_step")

    @property
    def horizon(self) -> int | None:
        """When to start again a task that has no time limit: for the start value, once γᵗ is down to a thousandth."""
        if self.name != "start_value" or self.gamma == 1:
            return None
        return math.ceil(math.log(1e-3) / math.log(self.gamma)) if self.gamma else 1

    def score(self, episodes: Matrix64) -> float:
        if self.average:
            return float(episodes[:, RETURN].sum() / episodes[:, LENGTH].sum())
        return float(episodes[:, DISCOUNTED if self.name == "start_value" else RETURN].mean())
