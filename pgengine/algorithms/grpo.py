"""Group relative policy optimisation (Shao et al., 2024): PPO's clipped objective on returns standardised by group.

It ascends the mean over episodes of the mean over their steps of min(r·A, clip(r, 1 ± ε)·A) − β·(q − log q − 1),
where q = π_ref/π for a language model. Elsewhere there is no reference, and no last term.
"""

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.groups import Grouped, GroupHyperparameters
from pgengine.algorithms.hyperparameters import Repeats
from pgengine.kernels.compile import Ints, Vector64
from pgengine.kernels.estimators import clipped_weights
from pgengine.kernels.experience import Batch
from pgengine.schedule import Schedule, value_at


class GRPOHyperparameters(GroupHyperparameters):
    n_epochs: Repeats = 1
    """μ: gradient steps on each rollout, each on all of it."""
    clip_range: Schedule = 0.2
    """ε: how far the probability ratio may move from 1 before a sample stops pulling."""


class GRPO(Grouped[GRPOHyperparameters]):
    id = "grpo"
    title = "Group relative policy optimisation"
    Hyperparameters = GRPOHyperparameters
    kl_in_loss = True

    def compare(self, centred: Vector64, groups: Ints, sizes: Ints) -> Vector64:
        deviations = np.sqrt(np.bincount(groups, centred**2)[groups] / np.maximum(sizes - 1, 1))
        return centred / (deviations + 1e-8)

    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        clip, ent_coef = value_at(self.hp.clip_range, steps), value_at(self.hp.ent_coef, steps)
        advantages, language = self.weigh(batch, batch.advantages), self.task.language
        shares = (self.lengths.mean() / self.lengths).astype(np.float32).repeat(self.lengths)
        ratios, weights = np.empty_like(advantages), np.empty_like(advantages)
        for _ in range(self.hp.n_epochs):
            pi = self.distribution.likelihood(self.actor.forward(batch.features), batch.actions)
            clipped_weights(pi.log_probs, batch.log_probs, advantages, clip, ratios, weights)
            if language and language.kl_coef:  # −∇(q − log q − 1) = (q − 1)·∇log π
                weights += language.kl_coef * np.expm1(language.reference_log_probs(batch.features) - pi.log_probs)
            self.actor.backward(self.distribution.gradient(pi, shares * weights, ent_coef))
            norm = self.optimizer.step(rate)
        if not report:
            return {}
        clipped = (abs(ratios - 1) > clip).mean()
        return {"entropy_loss": -pi.entropies.mean(), "clip_fraction": clipped, "grad_norm": norm}
