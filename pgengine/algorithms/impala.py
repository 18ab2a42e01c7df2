"""IMPALA (Espeholt et al., 2018): the learner takes lagging actors' rollouts, and corrects for the lag with V-trace."""

import numpy as np

from pgengine.algorithms.a2c import AdvantageActorCritic
from pgengine.algorithms.a3c import PoolHyperparameters
from pgengine.algorithms.hyperparameters import Positive
from pgengine.collector import Plan
from pgengine.kernels.compile import Vector
from pgengine.kernels.experience import Rollout
from pgengine.off_policy_returns import v_trace
from pgengine.task import Task


class IMPALAHyperparameters(PoolHyperparameters):
    clip_rho: Positive = 1.0
    """ρ̄: the limit on the importance weight of each TD error. It decides whose value is learnt."""
    clip_c: Positive = 1.0
    """c̄: the limit on the weights that carry errors back in time. It decides only how fast."""


class IMPALA(AdvantageActorCritic[IMPALAHyperparameters]):
    id = "impala"
    title = "Importance-weighted actor-learner"
    Hyperparameters = IMPALAHyperparameters

    @classmethod
    def plan(cls, hp: IMPALAHyperparameters, task: Task) -> Plan:
        return hp.pool

    def targets(self, r: Rollout, scale: float, values: Vector, next_values: Vector) -> tuple[Vector, Vector]:
        ratios = np.exp(self.distribution.likelihood(self.actor.predict(r.features), r.actions).log_probs - r.log_probs)
        rho, c = np.minimum(ratios, self.hp.clip_rho), self.lam * np.minimum(ratios, self.hp.clip_c)
        rewards, discounts = (scale * r.rewards).astype(np.float32), np.float32(self.gamma) * ~r.terminated
        return v_trace(rewards, values, next_values, discounts, r.terminated | r.truncated, rho, c, self.n_envs)
