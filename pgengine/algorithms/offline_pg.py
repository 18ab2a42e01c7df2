"""The policy gradient from logged decisions, doubly robust (Dudík et al., 2011).

It ascends the mean of Σₐ π(a|s)·q(s, a) + min(π(aᵢ|s)/pᵢ, max_weight)·(G − q(s, aᵢ)), where q is fitted to the returns
G as it goes. In episodes, G is what the logging rule went on to earn, so a job is one step of policy improvement.
"""

from typing import NamedTuple

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.hyperparameters import Positive, with_defaults
from pgengine.algorithms.mle import MLE, MLEHyperparameters
from pgengine.decisions import options
from pgengine.kernels.compile import Matrix, Vector
from pgengine.layout import feature_count
from pgengine.networks.architecture import Architecture
from pgengine.networks.interface import Network
from pgengine.schedule import value_at
from pgengine.spaces import Space
from pgengine.task import Task


class Decisions(NamedTuple):
    features: Matrix
    actions: Matrix
    propensities: Vector
    returns: Vector
    """To the episode's end, standardised over the log."""


def regress(critic: Network, features: Matrix, taken: Matrix, targets: Vector) -> tuple[Matrix, Vector]:
    """Sets the gradient of −mean (target − q)². Returns the options' values, and target − q."""
    values = critic.forward(features)
    errors = targets - (taken * values).sum(axis=1)
    critic.backward(taken * (errors * np.float32(2 / len(errors)))[:, None])
    return values, errors


@with_defaults(learning_rate=2e-3, batch_size=128, ent_coef=0.02)
class OfflinePGHyperparameters(MLEHyperparameters):
    max_weight: Positive = 20.0
    """The limit on an action's probability over its propensity. Past it, the reward model alone is followed."""


class OfflinePG(MLE):
    id = "offline_pg"
    title = "Policy gradient from logged decisions"
    Hyperparameters = OfflinePGHyperparameters
    hp: OfflinePGHyperparameters
    supports, joint = frozenset({"images", "masks"}), ("actor", "critic")

    @classmethod
    def misfit(cls, observation_space: Space, action_space: Space) -> str | None:
        discrete = action_space.columns.choices.all()
        return super().misfit(observation_space, action_space) if discrete else f"{cls.id} needs discrete actions"

    @classmethod
    def architecture(cls, hp: MLEHyperparameters, task: Task) -> dict[str, Architecture]:
        return super().architecture(hp, task) | {"critic": hp.network("vf", task, feature_count(task.action_space))}

    def update(self, batch: Decisions, steps: int, report: bool) -> Metrics:  # type: ignore[override]
        hp, choices = self.hp, self.distribution.choices
        taken = options.one_hot(choices, batch.actions)
        values, errors = regress(self.weights.networks["critic"], batch.features, taken, batch.returns)
        pi = self.distribution.likelihood(self.actor.forward(batch.features), batch.actions)
        ratios, probabilities = np.exp(pi.log_probs) / batch.propensities, taken - pi.scores

        weights = np.where(ratios <= hp.max_weight, ratios * errors, np.float32(0))
        gradient = self.distribution.gradient(pi, weights, value_at(hp.ent_coef, steps))
        gradient += probabilities * (values - options.totals(choices, probabilities * values)) / len(errors)
        self.actor.backward(gradient)
        self.optimizer.step(rate := value_at(hp.learning_rate, steps))
        if not report:
            return {}
        return {
            "value_loss": np.mean(errors**2),
            "mean_weight": ratios.mean(),
            "clip_fraction": np.mean(ratios > hp.max_weight),
            "entropy_loss": -pi.entropies.mean(),
            "learning_rate": rate,
            "n_updates": self.optimizer.count,
        }
