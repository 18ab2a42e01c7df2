"""Phasic policy gradient (Cobbe et al., 2021): PPO, with a phase now and then that teaches the actor's own hidden
layers to predict the value, while a KL term holds its policy still.
"""

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.hyperparameters import Coefficient, Repeats, with_defaults
from pgengine.algorithms.ppo import PPOHyperparameters, Proximal
from pgengine.kernels.compile import Matrix
from pgengine.kernels.experience import Batch
from pgengine.kernels.random import permutation
from pgengine.networks.architecture import Architecture
from pgengine.networks.optimizer import Optimizer
from pgengine.networks.weights import Weights
from pgengine.state import State
from pgengine.task import Task


@with_defaults(n_envs=8, n_steps=128, n_epochs=1, learning_rate=1e-3)
class PPGHyperparameters(PPOHyperparameters):
    n_policy_iterations: Repeats = 32
    """Rollouts between auxiliary phases, which go over them all."""
    n_aux_epochs: Repeats = 6
    """Passes of an auxiliary phase."""
    aux_batch_size: Repeats = 256
    """Transitions per gradient step there."""
    beta_clone: Coefficient = 1.0
    """The weight of the KL from the policy as the phase found it."""


class PPG(Proximal[PPGHyperparameters]):
    id = "ppg"
    title = "Phasic policy gradient"
    Hyperparameters = PPGHyperparameters
    saved = ("auxiliary", "auxiliary_optimizer", "kept", "rollouts")

    def __init__(self, hp: PPGHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        # The phase works on copies, the actor's with one more output for the value. So the served policy has none.
        actor, critic = self.architecture(hp, task).values()
        self.auxiliary = Weights(
            self.backend, actor=Architecture(**dict(actor) | {"outputs": actor.outputs + 1}), critic=critic
        )
        self.auxiliary_optimizer = Optimizer(self.auxiliary, hp.optimizer, hp.max_grad_norm, epsilon=1e-5)
        self.head, self.value_column = f"actor.{len(actor.hidden)}.", actor.outputs
        self.kept = np.zeros(
            (hp.n_policy_iterations, hp.n_envs * hp.n_steps, 1 + self.policy.encoder.features), np.float32
        )
        """Rows of [return | features]."""
        self.rollouts = 0

    @classmethod
    def memory(cls, hp: PPGHyperparameters, task: Task) -> dict[str, int]:
        rows = hp.n_policy_iterations * hp.n_envs * hp.n_steps
        return super().memory(hp, task) | {"n_policy_iterations": rows * (12 * hp.layout(task).features + 100)}

    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        metrics = super().improve(batch, steps, rate, report)
        self.kept[self.rollouts % len(self.kept)] = np.column_stack([batch.returns, batch.features])
        self.rollouts += 1
        if self.rollouts % len(self.kept) == 0:
            self._auxiliary_phase(self.kept.reshape(-1, self.kept.shape[2]), rate)
        return metrics

    def _auxiliary_phase(self, rows: Matrix, rate: float) -> None:
        ours, wider = self.weights.state_dict(), self.auxiliary.state_dict()
        heads = [name for name in ours if name.startswith(self.head)]
        self.auxiliary.load_state_dict(ours | {name: np.concatenate([ours[name], wider[name][-1:]]) for name in heads})
        order, cuts = np.empty(len(rows), np.int64), range(self.hp.aux_batch_size, len(rows), self.hp.aux_batch_size)
        old = np.vstack([self.actor.predict(part[:, 1:]) for part in np.split(rows, cuts)])
        for _ in range(self.hp.n_aux_epochs):
            permutation(self.stream, order)
            for part in np.split(order, cuts):
                self._auxiliary_gradient(rows[part], old[part])
                self.auxiliary_optimizer.step(rate)
        learnt: State = self.auxiliary.state_dict()
        self.weights.load_state_dict(learnt | {name: learnt[name][:-1] for name in heads})

    def _auxiliary_gradient(self, rows: Matrix, old: Matrix) -> None:
        """Of −(½·(V_aux − R)² + β·KL(old ‖ π) + ½·(V − R)²)."""
        (actor, critic), features, returns, column = (
            self.auxiliary.networks.values(),
            rows[:, 1:],
            rows[:, 0].copy(),
            self.value_column,
        )
        outputs = actor.forward(features)
        d_policy = (
            -self.hp.beta_clone
            * self.distribution.kl(old, self.policy.mask(np.delete(outputs, column, 1), features))[1]
        )
        d_value = (returns - outputs[:, column])[:, None] / len(rows)
        actor.backward(np.hstack([d_policy[:, :column], d_value, d_policy[:, column:]]))
        critic.regress(features, returns, 0.5)
