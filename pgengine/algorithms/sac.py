"""Soft actor-critic (Haarnoja et al., 2018): ascends Q(s, a) − α·log π(a|s), through the action if that is continuous,
and by the exact sum over actions if it is discrete (Christodoulou, 2019).
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Discriminator, Tag

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.hyperparameters import Coefficient, Positive, Repeats
from pgengine.algorithms.off_policy import OffPolicy, OffPolicyHyperparameters
from pgengine.crew import each
from pgengine.distribution import softmax
from pgengine.kernels import distributions, estimators, optimizers
from pgengine.kernels.compile import Matrix, Vector
from pgengine.kernels.distributions import MASKED
from pgengine.kernels.estimators import soft_targets
from pgengine.networks.architecture import Architecture
from pgengine.networks.interface import Network
from pgengine.replay import Transitions
from pgengine.spaces import Space
from pgengine.task import Task
from pgengine.validation import real

_ONE = np.ones((), np.float32)
_Auto = Annotated[Literal["auto"], Tag("<auto>")]
_OR_NUMBER = Discriminator(lambda value: "<auto>" if isinstance(value, str) and value[:1].isalpha() else "<number>")


class SACHyperparameters(OffPolicyHyperparameters):
    target_update_interval: Repeats = 1
    """Gradient steps between updates of the target critics."""
    ent_coef: Annotated[_Auto | Annotated[Coefficient, Tag("<number>")], _OR_NUMBER] = "auto"
    """The temperature α, or auto to learn it."""
    ent_coef_init: Positive = 1.0
    """Where a learned temperature starts."""
    target_entropy: Annotated[_Auto | Annotated[float, real(ge=-1e6, le=1e6), Tag("<number>")], _OR_NUMBER] = "auto"
    """The entropy that a learned temperature holds the policy to. auto is minus the number of continuous dimensions,
    or half the entropy of a uniform choice."""


class SAC(OffPolicy[SACHyperparameters]):
    id = "sac"
    title = "Soft actor-critic"
    Hyperparameters = SACHyperparameters
    saved = ("temperature",)

    def __init__(self, hp: SACHyperparameters, task: Task, seed: int) -> None:
        self.discrete = task.action_space.type == "discrete"
        super().__init__(hp, task, seed, "none" if self.discrete else "sample")
        self.temperature = np.array([[math.log(hp.ent_coef_init)], [0], [0], [0]], np.float32)
        """log α, its gradient, and Adam's two moments."""
        self._temperature_rows = tuple(self.temperature)

    @classmethod
    def misfit(cls, observation_space: Space, action_space: Space) -> str | None:
        choices, low, high = action_space.columns
        if action_space.type != "discrete" and (choices.any() or not np.isfinite(high - low).all()):
            return "sac needs continuous actions with finite bounds, or one discrete action"
        return super().misfit(observation_space, action_space)

    @classmethod
    def architecture(cls, hp: SACHyperparameters, task: Task) -> dict[str, Architecture]:
        options, width = int(task.action_space.columns.choices.sum()), task.action_space.width
        critic = hp.network("vf", task, options) if options else hp.network("vf", task, 1, actions=width)
        return {"actor": hp.network("pi", task, options or 2 * width), "first_critic": critic, "second_critic": critic}

    def improve(self, batch: Transitions, reward_scale: float, rate: float, report: bool) -> Metrics:
        hp = self.hp
        alpha = math.exp(min(self.temperature.item(0), 80.0)) if hp.ent_coef == "auto" else hp.ent_coef
        step = self._discrete_step if self.discrete else self._continuous_step
        errors, q, entropy, usual_entropy = step(batch, reward_scale, alpha, rate)
        self.actor_optimizer.step(rate)
        count = self.actor_optimizer.count
        if hp.ent_coef == "auto":  # α grows while the entropy is below its target
            log_alpha, gradient, mean, square = self._temperature_rows
            gradient[0] = (usual_entropy if hp.target_entropy == "auto" else hp.target_entropy) - entropy
            optimizers.adam(log_alpha, gradient, mean, square, 1.0, rate, count, 0.9, 0.999, 1e-8)
        if count % hp.target_update_interval == 0:
            self.backend.blend(self.targets.parameters, self.critics.parameters, hp.tau)
        if not report:
            return {}
        return {
            "actor_loss": -alpha * entropy - np.min(q, axis=0).mean(),
            "critic_loss": sum((error**2).mean() for error in errors) / 2,
            "ent_coef": alpha,
            "entropy_loss": -entropy,
        }

    def _continuous_step(
        self, batch: Transitions, scale: float, alpha: float, rate: float
    ) -> tuple[Sequence[Vector], tuple[Matrix, ...], float, float]:
        actor, (first, second), inputs = self.policy.actor, self.critic_networks, batch.inputs
        # The critics regress on r + γ·(min Q'(s', a') − α·log π(a'|s')), with a' from the current policy.
        next_log_probs, _ = self._draw(actor.predict(batch.next_inputs), batch.next_inputs)
        next_q1, next_q2 = each(lambda target: target.predict(batch.next_inputs), self.target_networks)
        targets = np.empty(len(inputs), np.float32)
        soft_targets(batch.outcomes, scale, next_q1, next_q2, alpha, next_log_probs, targets)
        errors = each(lambda critic: critic.regress(inputs, targets, 0.5), self.critic_networks)
        self.critic_optimizer.step(rate)

        # The actor climbs the lower critic, through its own actions.
        outputs = actor.forward(inputs)
        log_probs, offsets = self._draw(outputs, inputs)
        q1, q2 = each(lambda critic: critic.forward(inputs), self.critic_networks)
        lower = {first: (q1 <= q2).astype(np.float32)}
        lower[second] = _ONE - lower[first]
        d_actions = np.add(*each(lambda critic: critic.input_gradient(lower[critic], self.width), self.critic_networks))
        d_outputs = np.empty_like(outputs)
        distributions.pathwise_gradient(outputs, inputs[:, self.features :], offsets, d_actions, alpha, d_outputs)
        actor.backward(d_outputs)
        return errors, (q1, q2), -estimators.mean(log_probs), -self.width

    def _discrete_step(
        self, batch: Transitions, scale: float, alpha: float, rate: float
    ) -> tuple[Sequence[Vector], tuple[Matrix, ...], float, float]:
        actor, n = self.policy.actor, len(batch.inputs)
        features, next_features = batch.inputs[:, :-1], batch.next_inputs[:, :-1]
        pi, log_pi = softmax(actor.predict(next_features))
        next_q = np.minimum(*each(lambda target: target.predict(next_features), self.target_networks))
        targets = scale * batch.outcomes[:, 0] + batch.outcomes[:, 1] * (pi * (next_q - alpha * log_pi)).sum(axis=1)
        taken = np.arange(n), batch.inputs[:, -1].astype(int)

        def regress(critic: Network) -> Vector:
            error: Vector = targets - critic.forward(features)[taken]
            d_q = np.zeros_like(pi)
            d_q[taken] = error / n
            critic.backward(d_q)
            return error

        errors = each(regress, self.critic_networks)
        self.critic_optimizer.step(rate)

        logits = actor.forward(features)
        q = np.minimum(*each(lambda critic: critic.predict(features), self.critic_networks))
        pi, log_pi = softmax(logits)
        soft_q = q - alpha * log_pi
        actor.backward(pi * (soft_q - (pi * soft_q).sum(axis=1, keepdims=True)) / n)
        usual = 0.5 * float(np.log((logits > MASKED / 2).sum(axis=1)).mean())
        return errors, ((pi * q).sum(axis=1),), -float((pi * log_pi).sum()) / n, usual

    def _draw(self, outputs: Matrix, inputs: Matrix) -> tuple[Vector, Matrix]:
        """Puts fresh actions into a critic's `inputs`; returns their log-probabilities and σ·ε."""
        log_probs, offsets = np.empty(len(outputs), np.float32), np.empty((len(outputs), self.width), np.float32)
        distributions.reparameterise(outputs, self.stream, inputs[:, self.features :], log_probs, offsets)
        return log_probs, offsets
