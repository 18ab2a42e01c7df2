"""Actor-critic with experience replay (Wang et al., 2017), for a discrete action: Retrace targets, truncated importance
weights with a bias correction, and a trust region around an average of past policies.
"""

from typing import Annotated

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.hyperparameters import (
    Coefficient,
    Count,
    Fraction,
    Positive,
    RewardHyperparameters,
    with_defaults,
)
from pgengine.algorithms.stochastic import ActorHyperparameters, Stochastic
from pgengine.collector import Plan
from pgengine.distribution import softmax
from pgengine.kernels.compile import Matrix
from pgengine.kernels.experience import Rollout
from pgengine.kernels.random import below
from pgengine.networks.architecture import Architecture
from pgengine.networks.weights import Weights
from pgengine.normalization import RewardScaler
from pgengine.off_policy_returns import retrace
from pgengine.policy import Policy
from pgengine.replay import ReplayBuffer, Transitions, row_format
from pgengine.schedule import Schedule, value_at
from pgengine.spaces import Space
from pgengine.task import Task
from pgengine.validation import whole

_TINY = 1e-8  # keeps quotients by a probability finite


@with_defaults(n_envs=8, learning_rate=7e-4, max_grad_norm=10.0)
class ACERHyperparameters(ActorHyperparameters, RewardHyperparameters):
    n_steps: Count = 20
    """Steps of each environment per rollout, which is also what is replayed at once."""
    buffer_size: Count = 50_000
    """Transitions kept for replay, rounded up to whole rollouts."""
    replay_ratio: Annotated[int, whole(0, 1000)] = 4
    """Replayed rollouts for each new one."""
    truncation: Positive = 10.0
    """c: where importance weights are cut off, and the bias correction takes over."""
    trust_region: Positive | None = 1.0
    """δ: the bound on how fast a step may raise the KL from the average policy; null for none."""
    average_decay: Fraction = 0.99
    """How slowly the average policy's weights follow the policy's."""
    ent_coef: Schedule = 0.001
    """The weight of the entropy bonus."""
    vf_coef: Coefficient = 0.5
    """The weight of the critic's loss."""


class ACER(Stochastic[ACERHyperparameters]):
    id = "acer"
    title = "Actor-critic with experience replay"
    Hyperparameters = ACERHyperparameters
    joint = ("actor", "critic")
    saved = ("average", "replay", "reward_scaler")

    def __init__(self, hp: ACERHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        self.critic, self.size = self.weights.networks["critic"], hp.n_envs * hp.n_steps
        self.average = Weights(self.backend, actor=self.architectures["actor"])
        self.average_actor = Policy(self.policy.info, self.average).actor
        # In place of the action alone, it keeps the action and all the behaviour's probabilities.
        capacity = hp.buffer_size + -hp.buffer_size % self.size
        self.replay = ReplayBuffer(capacity, self.policy.encoder, 1 + self.distribution.logits, hp.n_envs, hp.gamma)
        self.reward_scaler = RewardScaler(hp.norm_reward, hp.gamma, hp.n_envs)

    def begin(self, warm: bool) -> None:
        self.average.load_state_dict(self.weights.state_dict())

    @classmethod
    def misfit(cls, observation_space: Space, action_space: Space) -> str | None:
        return None if action_space.type == "discrete" else "acer needs one discrete action"

    @classmethod
    def architecture(cls, hp: ACERHyperparameters, task: Task) -> dict[str, Architecture]:
        actor = super().architecture(hp, task)["actor"]
        return {"actor": actor, "critic": hp.network("vf", task, actor.outputs)}

    @classmethod
    def plan(cls, hp: ACERHyperparameters, task: Task) -> Plan:
        return Plan(hp.n_envs, hp.n_steps)

    @classmethod
    def memory(cls, hp: ACERHyperparameters, task: Task) -> dict[str, int]:
        length, dtype = row_format(hp.layout(task), 1 + int(task.action_space.columns.choices[0]))
        return super().memory(hp, task) | {"buffer_size": hp.buffer_size * length * dtype.itemsize}

    def update(self, rollout: Rollout, steps: int, report: bool) -> Metrics:
        hp, newest = self.hp, self.replay.added % len(self.replay.table) // self.size
        behaviour, _ = softmax(self.actor.predict(rollout.features))
        self.replay.add(rollout._replace(actions=np.hstack([rollout.actions, behaviour])))
        scale, rate = self.reward_scaler.observe(rollout), value_at(hp.learning_rate, steps)
        for number in (newest, *(below(self.stream, len(self.replay) // self.size) for _ in range(hp.replay_ratio))):
            batch = self.replay.take(number * self.size + np.arange(self.size))
            metrics = self.improve(batch, scale, value_at(hp.ent_coef, steps), rate)
        return metrics | {"learning_rate": rate, "n_updates": self.optimizer.count}

    def improve(self, batch: Transitions, reward_scale: float, ent_coef: float, rate: float) -> Metrics:
        hp, n, end = self.hp, len(batch.inputs), self.policy.encoder.features
        features, next_features, mu = batch.inputs[:, :end], batch.next_inputs[:, :end], batch.inputs[:, end + 1 :]
        taken, (rewards, discounts, ended) = (
            (np.arange(n), batch.inputs[:, end].astype(int)),
            batch.outcomes.T.astype(np.float32),
        )
        next_values = (softmax(self.actor.predict(next_features))[0] * self.critic.predict(next_features)).sum(axis=1)
        (pi, log_pi), q = softmax(self.actor.forward(features)), self.critic.forward(features)
        values, rho = (pi * q).sum(axis=1, keepdims=True), pi / (mu + _TINY)
        targets = retrace(
            reward_scale * rewards, q[taken], next_values, discounts, ended > 0, np.minimum(rho[taken], 1), hp.n_envs
        )

        # g is the gradient in the probabilities: the correction over all actions, then the action that was taken.
        g = np.maximum(1 - hp.truncation / (rho + _TINY), 0) * (q - values) - ent_coef * (
            np.maximum(log_pi, -30) + 1
        ) * (pi > 0)
        g[taken] += np.minimum(rho[taken], hp.truncation) * (targets - values[:, 0]) / (pi[taken] + _TINY)
        if hp.trust_region is not None:
            g = _within_trust_region(
                g, -softmax(self.average_actor.predict(features))[0] / (pi + _TINY), hp.trust_region
            )
        self.actor.backward(pi * (g - (pi * g).sum(axis=1, keepdims=True)) / n)
        d_q, errors = np.zeros_like(q), targets - q[taken]
        d_q[taken] = 2 * hp.vf_coef * errors / n
        self.critic.backward(d_q)
        self.optimizer.step(rate)
        self.backend.blend(
            self.average.parameters, self.weights.parameters[self.weights.spans["actor"]], 1 - hp.average_decay
        )
        return {"value_loss": errors @ errors / n, "entropy_loss": (pi * log_pi).sum() / n}


def _within_trust_region(g: Matrix, k: Matrix, delta: float) -> Matrix:
    """The nearest z to g with k·z ≤ δ, where k is the gradient of KL(average ‖ π)."""
    excess = np.maximum((k * g).sum(axis=1, keepdims=True) - delta, 0)
    z: Matrix = g - excess / (k * k).sum(axis=1, keepdims=True) * k
    return z
