"""Distributed distributional DDPG (Barth-Maron et al., 2018): a categorical critic, n-step returns, prioritised replay,
and several actors, which here are the copies of the environment.
"""

from typing import Annotated

import numpy as np

from pgengine.algorithms.dpg import Deterministic, DeterministicHyperparameters
from pgengine.algorithms.hyperparameters import Fraction, with_defaults
from pgengine.distribution import softmax
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix, Vector
from pgengine.kernels.estimators import project
from pgengine.networks.architecture import Architecture
from pgengine.normalization import RewardScaler
from pgengine.replay import Priorities, Transitions
from pgengine.schedule import Schedule, value_at
from pgengine.task import Task
from pgengine.validation import real, whole

Value = Annotated[float, real(ge=-1e12, le=1e12)]


@with_defaults(n_steps=5, n_envs=4, gradient_steps=-1, action_noise=0.3, learning_starts=1000)
class D4PGHyperparameters(DeterministicHyperparameters):
    n_atoms: Annotated[int, whole(2, 1000)] = 51
    """The points that the return's distribution lies on."""
    v_min: Value = -4.0
    """The lowest of them. With `norm_reward`, returns are of size 1; without, set it in the environment's units."""
    v_max: Value = 4.0
    """The highest."""
    priority_alpha: Fraction = 0.6
    """How much a transition's last error counts for its chance of replay; 0 is uniform."""
    priority_beta: Schedule = 0.4
    """How far the loss is weighted to undo that; 1 is fully."""


class D4PG(Deterministic[D4PGHyperparameters]):
    id = "d4pg"
    title = "Distributed distributional DDPG"
    Hyperparameters = D4PGHyperparameters
    saved = ("priorities",)

    def __init__(self, hp: D4PGHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        self.priorities, self.critic = Priorities(self.replay, hp.priority_alpha), self.critics.networks["critic"]
        self.atoms = np.linspace(hp.v_min, hp.v_max, hp.n_atoms, dtype=np.float32)

    def _reward_scaler(self) -> RewardScaler:
        """Returns of size 1, and none beyond the atoms, where a rare large reward would lose its size."""
        hp = self.hp
        return RewardScaler(hp.norm_reward, hp.gamma, hp.n_envs, 0.75 * max(-hp.v_min, hp.v_max))

    @classmethod
    def check(cls, hp: D4PGHyperparameters, task: Task) -> None:
        super().check(hp, task)
        if hp.v_min >= hp.v_max:
            raise InvalidInput.of("hyperparameters.v_max", "must be above v_min")

    @classmethod
    def architecture(cls, hp: D4PGHyperparameters, task: Task) -> dict[str, Architecture]:
        width = task.action_space.width
        return {
            "actor": hp.network("pi", task, width, constants=width),
            "critic": hp.network("vf", task, hp.n_atoms, actions=width),
        }

    def draw(self, steps: int) -> Transitions:
        beta = value_at(self.hp.priority_beta, steps)
        self.places, self.importance = self.priorities.draw(self.hp.batch_size, beta, self.stream)
        return self.replay.take(self.places)

    def critic_gradient(self, batch: Transitions, reward_scale: float) -> list[Vector]:
        """Of the cross-entropy to r + γⁿ·Z'(s', μ'(s')), projected back onto the atoms."""
        following, _ = softmax(self.targets.networks["critic"].predict(batch.next_inputs))
        (p, log_p), target = softmax(self.critic.forward(batch.inputs)), np.zeros_like(following)
        project(following, self.atoms, batch.outcomes, reward_scale, target)
        gap = target - p
        self.critic.backward(gap * (self.importance / len(p))[:, None])
        self.priorities.update(self.places, gap @ self.atoms)
        return [-np.einsum("ij,ij->i", target, log_p)]

    def action_gradient(self, inputs: Matrix, actions: Matrix) -> tuple[Matrix, Matrix]:
        inputs[:, self.features :] = actions
        p, _ = softmax(self.critic.forward(inputs))
        q = (p @ self.atoms)[:, None]
        return q, self.critic.input_gradient(np.divide(p * (self.atoms - q), len(q), dtype=np.float32), self.width)
