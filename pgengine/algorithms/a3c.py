"""Asynchronous advantage actor-critic (Mnih et al., 2016): each actor's gradient is taken at its own, stale copy of the
weights, and applied to the shared ones. The order is fixed rather than left to a race.
"""

from typing import Annotated, TypeVar

from pgengine.actors import ActorPool
from pgengine.algorithms.a2c import A2CHyperparameters, AdvantageActorCritic
from pgengine.algorithms.hyperparameters import with_defaults
from pgengine.collector import Plan
from pgengine.kernels.compile import Matrix
from pgengine.kernels.distributions import SAMPLE
from pgengine.kernels.experience import Batch, Rollout
from pgengine.task import Task
from pgengine.validation import whole


@with_defaults(n_envs=4, n_steps=20)
class PoolHyperparameters(A2CHyperparameters):
    n_actors: Annotated[int, whole(1, 256)] = 4
    """Actors that collect side by side, each in `n_envs` environments. A rollout is n_actors − 1 updates old."""


H = TypeVar("H", bound=PoolHyperparameters)


class Pooled(AdvantageActorCritic[H]):
    @classmethod
    def plan(cls, hp: H, task: Task) -> Plan:
        return Plan(hp.n_envs, hp.n_steps, adapt=False, actors=hp.n_actors)


class A3C(Pooled[PoolHyperparameters]):
    id = "a3c"
    title = "Asynchronous advantage actor-critic"
    Hyperparameters = PoolHyperparameters

    def collect(self, pool: ActorPool) -> Rollout:
        rollout, self._shared = pool.collect(SAMPLE), self.backend.read(self.weights.parameters)
        self.backend.write(self.weights.parameters, pool.stale_weights.values)
        return rollout

    def step(self, batch: Batch, outputs: Matrix, rate: float) -> float:
        self.backend.write(self.weights.parameters, self._shared)
        return self.optimizer.step(rate)
