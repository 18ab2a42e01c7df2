"""Trust region policy optimisation (Schulman et al., 2015): the longest natural-gradient step within a KL bound."""

import math
from typing import Annotated

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.hyperparameters import Coefficient, Count, Positive, Repeats, with_defaults
from pgengine.algorithms.natural import conjugate_gradient
from pgengine.algorithms.on_policy import GaeHyperparameters, OnPolicy
from pgengine.errors import Diverged
from pgengine.kernels.compile import Matrix, Vector
from pgengine.kernels.experience import Batch
from pgengine.progress import tick
from pgengine.validation import real


@with_defaults(learning_rate=1e-3, n_steps=1024)
class TRPOHyperparameters(GaeHyperparameters):
    target_kl: Positive = 0.01
    """The bound on the mean KL from the old policy. The actor takes no learning rate."""
    cg_max_steps: Repeats = 15
    """Conjugate-gradient iterations."""
    cg_damping: Coefficient = 0.1
    """Added to the Fisher matrix's diagonal."""
    line_search_max_iter: Repeats = 10
    """Step lengths to try before leaving the policy as it is."""
    line_search_shrinking_factor: Annotated[float, real(gt=0, lt=1)] = 0.8
    """Each step length over the last."""
    n_critic_updates: Repeats = 10
    """The critic's passes over each rollout."""
    batch_size: Count = 128
    """Transitions per step of the critic, at most the whole rollout."""


class TRPO(OnPolicy[TRPOHyperparameters]):
    id = "trpo"
    title = "Trust region policy optimisation"
    Hyperparameters = TRPOHyperparameters

    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        metrics, squares = self._step_actor(batch), 0.0
        for part in self.minibatches(batch, self.hp.batch_size, self.hp.n_critic_updates):
            errors = self.critic_gradient(part, 1.0)
            self.critic_optimizer.step(rate)
            squares += float(errors @ errors) if report else 0.0
        return metrics | {"value_loss": squares / (self.hp.n_critic_updates * len(batch.returns))}

    def _step_actor(self, batch: Batch) -> Metrics:
        hp, distribution, parameters = self.hp, self.distribution, self.weights.parameters
        old = distribution.likelihood(self.actor.forward(batch.features), batch.actions)
        advantages = self.weigh(batch, batch.advantages)
        gradient = self._pull_back(distribution.gradient(old, advantages))
        if not np.isfinite(gradient).all():
            raise Diverged("gradient of the actor")

        def fisher_product(vector: Vector) -> Vector:
            product = self._pull_back(distribution.fisher_product(old.outputs, self.actor.jvp(vector)))
            return product + np.float32(hp.cg_damping) * vector

        direction = conjugate_gradient(fisher_product, gradient, hp.cg_max_steps)
        curvature = float(direction @ fisher_product(direction))
        start, before = self.backend.read(parameters), float(advantages.mean())
        metrics = {"entropy_loss": -float(old.entropies.mean())}
        for attempt in range(hp.line_search_max_iter if curvature > 0 else 0):
            length = math.sqrt(2 * hp.target_kl / curvature) * hp.line_search_shrinking_factor**attempt
            self.backend.write(parameters, start + np.float32(length) * direction)
            new = distribution.likelihood(self.actor.predict(batch.features), batch.actions)
            objective = float((np.exp(new.log_probs - old.log_probs) * advantages).mean())
            kl, _ = distribution.kl(old.outputs, new.outputs)
            if kl <= hp.target_kl and objective > before:
                return metrics | {"policy_objective": objective, "kl_divergence_loss": kl, "is_line_search_success": 1}
        self.backend.write(parameters, start)
        return metrics | {"policy_objective": before, "kl_divergence_loss": 0, "is_line_search_success": 0}

    def _pull_back(self, d_outputs: Matrix) -> Vector:
        self.actor.backward(d_outputs)
        tick()
        return self.backend.read(self.weights.gradient)
