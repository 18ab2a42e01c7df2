"""Maximum likelihood on demonstrations (behaviour cloning): the policy gradient's update, with weight 1."""

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.hyperparameters import Count, with_defaults
from pgengine.algorithms.stochastic import ActorHyperparameters, Stochastic
from pgengine.collector import Plan
from pgengine.kernels.compile import Matrix
from pgengine.schedule import Schedule, value_at
from pgengine.task import Task


@with_defaults(learning_rate=3e-3)
class MLEHyperparameters(ActorHyperparameters):
    batch_size: Count = 64
    """Rows per gradient step."""
    ent_coef: Schedule = 0.0
    """The weight of the entropy bonus."""


class MLE(Stochastic[MLEHyperparameters]):
    id = "mle"
    title = "Maximum likelihood"
    Hyperparameters = MLEHyperparameters
    imitates, supports = True, frozenset({"images", "masks", "text"})

    @classmethod
    def plan(cls, hp: MLEHyperparameters, task: Task) -> Plan:
        return Plan(1, hp.batch_size)

    @classmethod
    def memory(cls, hp: MLEHyperparameters, task: Task) -> dict[str, int]:
        memory = super().memory(hp, task)
        return {"batch_size": memory.pop("n_steps"), **memory}

    def update(self, batch: tuple[Matrix, Matrix], steps: int, report: bool) -> Metrics:
        (features, actions), rate = batch, value_at(self.hp.learning_rate, steps)
        pi = self.distribution.likelihood(self.actor.forward(features), actions)
        self.actor.backward(
            self.distribution.gradient(pi, np.ones_like(pi.log_probs), value_at(self.hp.ent_coef, steps))
        )
        self.optimizer.step(rate)
        if not report:
            return {}
        return {
            "log_likelihood": pi.log_probs.mean() - self.distribution.log_volume,
            "entropy_loss": -pi.entropies.mean(),
            "learning_rate": rate,
            "n_updates": self.optimizer.count,
        }
