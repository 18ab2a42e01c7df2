"""REINFORCE leave-one-out (Kool et al., 2019; Ahmadian et al., 2024): the baseline is the other episodes' mean."""

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.groups import Grouped, GroupHyperparameters
from pgengine.kernels.compile import Ints, Vector64
from pgengine.kernels.experience import Batch
from pgengine.schedule import value_at


class RLOO(Grouped[GroupHyperparameters]):
    id = "rloo"
    title = "REINFORCE leave-one-out"
    Hyperparameters = GroupHyperparameters

    def compare(self, centred: Vector64, groups: Ints, sizes: Ints) -> Vector64:
        """Rᵢ − Σⱼ≠ᵢ Rⱼ/(k − 1), which is (Rᵢ − mean)·k/(k − 1)."""
        return centred * sizes / np.maximum(sizes - 1, 1)

    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        weights, share = self.weigh(batch, batch.advantages), self.share(batch)
        pi = self.distribution.likelihood(self.actor.forward(batch.features), batch.actions)
        self.actor.backward(self.distribution.gradient(pi, share * weights, share * value_at(self.hp.ent_coef, steps)))
        norm = self.optimizer.step(rate)
        if not report:
            return {}
        return {
            "policy_loss": -(weights * pi.log_probs).mean(),
            "entropy_loss": -pi.entropies.mean(),
            "grad_norm": norm,
        }
