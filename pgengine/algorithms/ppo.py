"""Proximal policy optimisation (Schulman et al., 2017): ascends mean min(r·A, clip(r, 1 ± ε)·A), r = π/π_old."""

from functools import partial
from typing import TypeVar

import numpy as np

from pgengine.algorithms.base import Algorithm, Metrics
from pgengine.algorithms.hyperparameters import Coefficient, Count, Positive, Repeats, with_defaults
from pgengine.algorithms.on_policy import GaeHyperparameters, OnPolicy
from pgengine.crew import together
from pgengine.kernels.compile import Vector
from pgengine.kernels.estimators import clipped_weights
from pgengine.kernels.experience import Batch
from pgengine.schedule import Schedule, value_at


@with_defaults(max_grad_norm=0.5)
class PPOHyperparameters(GaeHyperparameters):
    batch_size: Count = 64
    """Transitions per gradient step, at most the whole rollout."""
    n_epochs: Repeats = 10
    """Passes over each rollout."""
    clip_range: Schedule = 0.2
    """ε: how far the probability ratio may move from 1 before a sample stops pulling."""
    clip_range_vf: Schedule | None = None
    """The same for the critic's values, in units of the scaled reward; null for no clipping."""
    ent_coef: Schedule = 0.0
    """The weight of the entropy bonus."""
    vf_coef: Coefficient = 0.5
    """The weight of the critic's loss."""
    target_kl: Positive | None = None
    """An update stops once a minibatch's KL from the old policy passes 1.5 times this; null for never."""


H = TypeVar("H", bound=PPOHyperparameters)


class Proximal(OnPolicy[H]):
    joint = ("actor", "critic")

    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        hp, distribution = self.hp, self.distribution
        clip, ent_coef = value_at(hp.clip_range, steps), value_at(hp.ent_coef, steps)
        clip_vf = None if hp.clip_range_vf is None else value_at(hp.clip_range_vf, steps)
        seen, norms = [], []
        for part in self.minibatches(batch, hp.batch_size, hp.n_epochs):
            pi = distribution.likelihood(self.actor.forward(part.features), part.actions)
            advantages = self.weigh(part, part.advantages)
            ratio, weights = advantages.copy(), advantages.copy()
            clipped_weights(pi.log_probs, part.log_probs, advantages, clip, ratio, weights)
            errors, _ = together(
                partial(self.critic_gradient, part, hp.vf_coef, clip_vf),
                partial(self.actor.backward, distribution.gradient(pi, weights, ent_coef)),
            )
            if report:
                seen.append((ratio, advantages, errors, pi.entropies))
            if hp.target_kl is not None and _approx_kl(ratio) > 1.5 * hp.target_kl:
                break
            norms.append(self.optimizer.step(rate))
            if self.task.language:
                self.critic_optimizer.step(self.task.language.critic_learning_rate)
        if not report:
            return {}
        ratio, advantages, errors, entropies = map(np.concatenate, zip(*seen, strict=True))
        return {
            "policy_gradient_loss": -np.minimum(ratio * advantages, ratio.clip(1 - clip, 1 + clip) * advantages).mean(),
            "value_loss": (errors**2).mean(),
            "entropy_loss": -entropies.mean(),
            "approx_kl": _approx_kl(ratio),
            "clip_fraction": (abs(ratio - 1) > clip).mean(),
            "clip_range": clip,
            "grad_norm": sum(norms) / len(norms) if norms else np.nan,
        }


class PPO(Proximal[PPOHyperparameters]):
    id = "ppo"
    title = "Proximal policy optimisation"
    Hyperparameters = PPOHyperparameters
    shares_convolutions = True
    supports = Algorithm.supports | {"recurrent", "remote", "text"}

    @property
    def trace_limits(self) -> None:
        """It clips around the policy that played. Around the present one, each stale rollout would push it further."""
        return None


def _approx_kl(ratio: Vector) -> float:
    """An unbiased estimate of KL(π_old ‖ π) whose terms are never negative."""
    return float((ratio - 1 - np.log(ratio)).mean())
