"""Finite differences: ∂J/∂θₖ ≈ (J(θ + ε·uₖ) − J(θ − ε·uₖ)) / 2ε, or along random directions (SPSA; Spall, 1992).

Nothing is differentiated, so the policy may be a hard threshold.
"""

from typing import Literal

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.hyperparameters import Count, ObjectiveHyperparameters, Positive, Repeats, with_defaults
from pgengine.algorithms.stochastic import ActorHyperparameters, Stochastic
from pgengine.collector import Collector, Plan
from pgengine.kernels.distributions import GREEDY, SAMPLE
from pgengine.kernels.random import below
from pgengine.normalization import ObservationEncoder
from pgengine.perturbation import Perturber, random_signs
from pgengine.schedule import value_at
from pgengine.task import Task


@with_defaults(net_arch="linear", learning_rate=0.03)
class FiniteDifferenceHyperparameters(ActorHyperparameters, ObjectiveHyperparameters):
    directions: Literal["auto", "coordinates", "random"] = "auto"
    """Each parameter in turn, or `n_directions` of random signs; auto is whichever takes fewer."""
    n_directions: Repeats = 8
    """Random directions per update."""
    difference: Literal["central", "forward"] = "central"
    """Forward differences take half the episodes, and err by O(ε) rather than O(ε²)."""
    epsilon: Positive = 0.1
    """ε: how far the parameters are moved."""
    common_random_numbers: bool = True
    """Give the episodes that are compared the same luck, so that most of it cancels."""
    deterministic: bool = True
    """Act greedily while learning: a hard threshold on the logits, or the Gaussian's mean."""
    norm_reward: Literal[False] = False
    """Scores are compared as they are; the optimiser takes care of their scale."""
    n_steps: Count = 200
    """The length of an episode where the environment has no time limit."""


class FiniteDifference(Stochastic[FiniteDifferenceHyperparameters]):
    """Each iteration measures one direction, with `n_envs` episodes on each side."""

    id = "finite_difference"
    title = "Finite differences"
    Hyperparameters = FiniteDifferenceHyperparameters
    saved = ("gradient", "measured", "luck", "centre", "seen")

    def __init__(self, hp: FiniteDifferenceHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        self.optimizer.epsilon = 1e-15  # scores are not scaled, so a gradient of any size must count
        free = self.architectures["actor"].places(constants=not hp.deterministic)
        self.perturber = Perturber(self.policy, hp.maximised, GREEDY if hp.deterministic else SAMPLE, free)
        self.by_coordinate = hp.directions == "coordinates" or (
            hp.directions == "auto" and len(free) <= hp.n_directions
        )
        self.gradient, self.measured, self.luck, self.centre = np.zeros(len(free)), 0, 0, 0.0
        # The normaliser is part of the policy, so it may change only between gradients.
        self.seen = ObservationEncoder(self.policy.layout, self.policy.info.clip_obs)

    @classmethod
    def plan(cls, hp: FiniteDifferenceHyperparameters, task: Task) -> Plan:
        return Plan(1, task.time_limit or hp.n_steps, episodes=1, adapt=False)

    def collect(self, collector: Collector) -> None:
        hp, size = self.hp, len(self.gradient)
        direction = np.eye(1, size, self.measured)[0] if self.by_coordinate else random_signs(self.stream, size)

        def score(distance: float) -> float:
            luck = self.luck if hp.common_random_numbers else below(self.stream, 2**52)
            return self.perturber.score(collector, distance * direction, hp.n_envs, luck, self.seen)

        if not self.measured:
            self.seen.load_state_dict(self.policy.encoder.state_dict())
        if not self.measured or hp.difference == "central":  # forward differences all share the centre's luck
            self.luck = below(self.stream, 2**52)
        if hp.difference == "central":
            slope = (score(hp.epsilon) - score(-hp.epsilon)) / (2 * hp.epsilon)
        else:
            self.centre = self.centre if self.measured else score(0)
            slope = (score(hp.epsilon) - self.centre) / hp.epsilon
        self.gradient += slope * direction / (1 if self.by_coordinate else hp.n_directions)
        self.measured += 1

    def update(self, _: None, steps: int, report: bool) -> Metrics:
        rate = value_at(self.hp.learning_rate, steps)
        if self.measured == (len(self.gradient) if self.by_coordinate else self.hp.n_directions):
            flat = np.zeros(self.weights.size, np.float32)
            flat[self.perturber.free] = self.gradient
            self.backend.write(self.weights.gradient, flat)
            self.optimizer.step(rate)
            self.policy.encoder.load_state_dict(self.seen.state_dict())
            self.gradient[:] = self.measured = 0
        return {"learning_rate": rate, "n_updates": self.optimizer.count}
