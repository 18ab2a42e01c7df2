"""Advantage actor-critic (Mnih et al., 2016), synchronous: one step on each rollout, weighted by the advantage."""

from typing import TypeVar

from pgengine.algorithms.base import Algorithm, Metrics
from pgengine.algorithms.hyperparameters import Coefficient, with_defaults
from pgengine.algorithms.on_policy import GaeHyperparameters, OnPolicy
from pgengine.kernels.compile import Matrix
from pgengine.kernels.experience import Batch
from pgengine.schedule import Schedule, value_at


@with_defaults(
    n_envs=8,
    n_steps=5,
    gae_lambda=1.0,
    normalize_advantage=False,
    optimizer="rmsprop",
    learning_rate=7e-4,
    max_grad_norm=0.5,
)
class A2CHyperparameters(GaeHyperparameters):
    ent_coef: Schedule = 0.0
    """The weight of the entropy bonus."""
    vf_coef: Coefficient = 0.5
    """The weight of the critic's loss."""


H = TypeVar("H", bound=A2CHyperparameters)


class AdvantageActorCritic(OnPolicy[H]):
    joint, shares_convolutions = ("actor", "critic"), True
    supports = Algorithm.supports | {"recurrent"}

    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        pi = self.distribution.likelihood(self.actor.forward(batch.features), batch.actions)
        weights = self.weigh(batch, batch.advantages)
        errors = self.critic_gradient(batch, self.hp.vf_coef)
        self.actor.backward(self.distribution.gradient(pi, weights, value_at(self.hp.ent_coef, steps)))
        norm = self.step(batch, pi.outputs, rate)
        if not report:
            return {}
        return {
            "policy_loss": -(weights * pi.log_probs).mean(),
            "value_loss": (errors**2).mean(),
            "entropy_loss": -pi.entropies.mean(),
            "grad_norm": norm,
        }

    def step(self, batch: Batch, outputs: Matrix, rate: float) -> float:
        """Applies the gradient, and returns its norm."""
        return self.optimizer.step(rate)


class A2C(AdvantageActorCritic[A2CHyperparameters]):
    id = "a2c"
    title = "Advantage actor-critic"
    Hyperparameters = A2CHyperparameters
    supports = AdvantageActorCritic.supports | {"remote"}
