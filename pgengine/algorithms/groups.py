"""What RLOO and GRPO share: no critic, but several episodes of one problem that are each other's baseline."""

from abc import abstractmethod
from typing import Annotated, TypeVar

import numpy as np

from pgengine.algorithms.base import Algorithm
from pgengine.algorithms.hyperparameters import with_defaults
from pgengine.algorithms.on_policy import OnPolicy, OnPolicyHyperparameters, whole_episodes
from pgengine.collector import Plan
from pgengine.kernels.compile import Ints, Vector64
from pgengine.kernels.experience import Batch, Rollout
from pgengine.networks.architecture import Architecture
from pgengine.schedule import Schedule
from pgengine.task import Task
from pgengine.validation import whole


@with_defaults(n_envs=2, n_steps=1000, learning_rate=3e-3, gamma=1.0, normalize_advantage=False)
class GroupHyperparameters(OnPolicyHyperparameters):
    group_size: Annotated[int, whole(2, 1024)] = 8
    """Episodes that are compared with each other: for text, those of one prompt. An update takes `n_envs` groups."""
    ent_coef: Schedule = 0.0
    """The weight of the entropy bonus."""


H = TypeVar("H", bound=GroupHyperparameters)


class Grouped(OnPolicy[H]):
    supports = Algorithm.supports | {"recurrent", "text"}
    lengths: Ints
    """Of the latest rollout's episodes."""

    @classmethod
    def architecture(cls, hp: H, task: Task) -> dict[str, Architecture]:
        return {"actor": super().architecture(hp, task)["actor"]}

    @classmethod
    def plan(cls, hp: H, task: Task) -> Plan:
        return whole_episodes(hp.n_envs * hp.group_size, hp.n_steps, task)

    def estimate(self, rollout: Rollout) -> Batch:
        """Each step has the advantage of its whole episode."""
        ends = rollout.terminated | rollout.truncated
        if not ends.any():  # a task that never ends is compared piece by piece
            ends[self.hp.n_steps - 1 :: self.hp.n_steps] = True
        batch = super().estimate(rollout._replace(truncated=ends & ~rollout.terminated))
        starts = np.append(0, ends[:-1].nonzero()[0] + 1)
        self.lengths, returns = np.diff(starts, append=len(ends)), batch.returns[starts].astype(float)
        groups = np.arange(len(starts)) // self.hp.group_size
        sizes = np.bincount(groups)[groups]
        advantages = self.compare(returns - np.bincount(groups, returns)[groups] / sizes, groups, sizes)
        weights = advantages.astype(np.float32).repeat(self.lengths)
        return batch._replace(advantages=weights, discounts=np.ones_like(weights))  # a whole return has its γᵗ already

    @abstractmethod
    def compare(self, centred: Vector64, groups: Ints, sizes: Ints) -> Vector64:
        """Each episode's advantage, from its return less its group's mean, its group's number, and that one's size."""
