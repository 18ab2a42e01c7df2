"""IMPALA (Espeholt et al., 2018): the learner takes lagging actors' rollouts, and corrects for the lag with V-trace."""

from pgengine.algorithms.a3c import Pooled, PoolHyperparameters
from pgengine.algorithms.hyperparameters import Positive


class IMPALAHyperparameters(PoolHyperparameters):
    clip_rho: Positive = 1.0
    """ρ̄: the limit on the importance weight of each TD error. It decides whose value is learnt."""
    clip_c: Positive = 1.0
    """c̄: the limit on the weights that carry errors back in time. It decides only how fast."""


class IMPALA(Pooled[IMPALAHyperparameters]):
    id = "impala"
    title = "Importance-weighted actor-learner"
    Hyperparameters = IMPALAHyperparameters
    supports = Pooled.supports | {"remote"}

    @property
    def trace_limits(self) -> tuple[float, float]:
        return self.hp.clip_rho, self.hp.clip_c
