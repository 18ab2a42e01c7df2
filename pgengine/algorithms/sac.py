"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018): ascends Q(s, a) − α·log π(a|s) through a."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Discriminator, Tag

from pgengine.algorithms.base import Algorithm, Metrics, Task
from pgengine.algorithms.hyperparameters import (
    Coefficient,
    Copies,
    Count,
    Fraction,
    Hyperparameters,
    Positive,
    Repeats,
    with_defaults,
)
from pgengine.collector import Collector, Plan
from pgengine.kernels import distributions, optimizers
from pgengine.kernels.compile import Matrix, Vector
from pgengine.kernels.estimators import soft_targets
from pgengine.kernels.experience import Rollout
from pgengine.networks.mlp import Mlp
from pgengine.networks.optimizer import Optimizer
from pgengine.networks.weights import Weights
from pgengine.normalization import RewardScaler, feature_count
from pgengine.replay import ReplayBuffer, Transitions, row_format
from pgengine.schedule import value_at
from pgengine.spaces import Space
from pgengine.validation import real, whole

_Auto = Annotated[Literal["auto"], Tag("<auto>")]
_AUTO_OR_NUMBER = Discriminator(
    lambda value: "<auto>" if isinstance(value, str) and value[:1].isalpha() else "<number>"
)


@with_defaults(net_arch=(256, 256), activation_fn="relu")
class SACHyperparameters(Hyperparameters):
    n_envs: Copies = 1
    """Copies of the environment that are stepped together."""
    gamma: Fraction = 0.99
    """The discount factor."""
    norm_reward: bool = True
    """Scale rewards for learning by their running size. Curves and evaluations stay in the environment's units."""
    buffer_size: Count = 1_000_000
    """Transitions kept for replay."""
    learning_starts: Annotated[int, whole(0, 10**9)] = 100
    """Steps of uniformly random actions before the first update."""
    batch_size: Count = 256
    """Transitions per gradient step."""
    tau: Annotated[float, real(gt=0, le=1)] = 0.005
    """How far the target critics move towards the critics at each of their updates."""
    target_update_interval: Repeats = 1
    """Gradient steps between those updates."""
    train_freq: Count = 1
    """Steps of each environment between updates."""
    gradient_steps: Annotated[int, whole(-1, 10**5)] = 1
    """Gradient steps per update; -1 for one per transition collected."""
    ent_coef: Annotated[_Auto | Annotated[Coefficient, Tag("<number>")], _AUTO_OR_NUMBER] = "auto"
    """The temperature α, or auto to learn it."""
    ent_coef_init: Positive = 1.0
    """Where a learned temperature starts."""
    target_entropy: Annotated[_Auto | Annotated[float, real(ge=-1e6, le=1e6), Tag("<number>")], _AUTO_OR_NUMBER] = (
        "auto"
    )
    """The entropy that a learned temperature holds the policy to; auto is minus the number of action dimensions."""


class SAC(Algorithm[SACHyperparameters]):
    id = "sac"
    title = "Soft actor-critic"
    Hyperparameters = SACHyperparameters
    saved = (
        "actor",
        "critics",
        "targets",
        "actor_optimizer",
        "critic_optimizer",
        "temperature",
        "replay",
        "reward_scaler",
    )

    def __init__(self, hp: SACHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        self.actor, self.critics = self._weights("actor"), self._weights("first_critic", "second_critic")
        self.targets = Weights(self.backend, **self.critics.mlps)
        self.targets.load_state_dict(self.critics.state_dict())
        self.actor_optimizer = Optimizer(self.actor, hp.optimizer, hp.max_grad_norm, epsilon=1e-8)
        self.critic_optimizer = Optimizer(self.critics, hp.optimizer, hp.max_grad_norm, epsilon=1e-8)
        self.temperature = np.array([[math.log(hp.ent_coef_init)], [0], [0], [0]], np.float32)
        """log α, its gradient, and Adam's two moments."""
        self._temperature_rows = tuple(self.temperature)
        self.policy = self._policy(self.actor, squashed=True)
        self.replay = ReplayBuffer(hp.buffer_size, task.observation_space, task.action_space)
        # Rewards of size 1, not returns, so that α = 1 is a fair start.
        self.reward_scaler = RewardScaler(hp.norm_reward, 0.0, hp.n_envs)
        self._features, self._width = self.policy.encoder.features, task.action_space.width

    @classmethod
    def misfit(cls, observation_space: Space, action_space: Space) -> str | None:
        choices, low, high = action_space.columns
        if choices.any():
            return "sac needs continuous actions"
        return None if np.isfinite(high - low).all() else "sac needs actions with finite bounds"

    @classmethod
    def architecture(cls, hp: SACHyperparameters, task: Task) -> dict[str, Mlp]:
        features, width = feature_count(task.observation_space), task.action_space.width
        actor, critic = hp.mlp("pi", features, 2 * width), hp.mlp("vf", features + width, 1)
        return {"actor": actor, "first_critic": critic, "second_critic": critic}

    @classmethod
    def plan(cls, hp: SACHyperparameters, task: Task) -> Plan:
        return Plan(hp.n_envs, hp.train_freq)

    @classmethod
    def memory(cls, hp: SACHyperparameters, task: Task) -> dict[str, int]:
        memory, (length, dtype) = super().memory(hp, task), row_format(task.observation_space, task.action_space)
        return {
            "train_freq": memory.pop("n_steps"),
            "batch_size": hp.batch_size * cls._bytes_per_row(hp, task),
            "buffer_size": hp.buffer_size * length * dtype.itemsize,
            **memory,
        }

    def collect(self, collector: Collector) -> Rollout:
        warming_up = collector.steps < self.hp.learning_starts
        return collector.collect(distributions.UNIFORM if warming_up else distributions.SAMPLE)

    def update(self, rollout: Rollout, steps: int, report: bool) -> Metrics:
        hp, metrics = self.hp, {}
        self.replay.add(rollout)
        scale, rate = self.reward_scaler.observe(rollout), value_at(hp.learning_rate, steps)
        if steps > hp.learning_starts:
            for _ in range(len(rollout.rewards) if hp.gradient_steps < 0 else hp.gradient_steps):
                batch = self.replay.sample(hp.batch_size, self.policy.encoder, self.stream)
                metrics = self.improve(batch, scale, rate, report)
        return metrics

    def improve(self, batch: Transitions, reward_scale: float, rate: float, report: bool) -> Metrics:
        hp, n, features = self.hp, len(batch.inputs), self._features
        alpha = math.exp(min(self.temperature.item(0), 80.0)) if hp.ent_coef == "auto" else hp.ent_coef
        actor, (first, second) = self.policy.actor, self.critics.networks.values()

        # The critics regress on r + γ·(min Q'(s', a') − α·log π(a'|s')), with a' from the current policy.
        next_log_probs, _ = self._draw(actor.predict(batch.next_inputs[:, :features]), batch.next_inputs)
        next_q1, next_q2 = (target.predict(batch.next_inputs) for target in self.targets.networks.values())
        targets = np.empty(n, np.float32)
        soft_targets(batch.outcomes, reward_scale, hp.gamma, next_q1, next_q2, alpha, next_log_probs, targets)
        errors = first.regress(batch.inputs, targets, 0.5), second.regress(batch.inputs, targets, 0.5)
        self.critic_optimizer.step(rate)

        # The actor climbs the lower critic, through its own actions.
        outputs = actor.forward(batch.inputs[:, :features])
        log_probs, offsets = self._draw(outputs, batch.inputs)
        q = first.forward(batch.inputs), second.forward(batch.inputs)
        lower = (q[0] <= q[1]).astype(np.float32)
        d_actions = first.input_gradient(lower, self._width) + second.input_gradient(1 - lower, self._width)
        d_outputs = np.empty_like(outputs)
        distributions.pathwise_gradient(outputs, batch.inputs[:, features:], offsets, d_actions, alpha, d_outputs)
        actor.backward(d_outputs)
        self.actor_optimizer.step(rate)

        count, entropy = self.actor_optimizer.count, -sum(log_probs.tolist()) / n
        if hp.ent_coef == "auto":  # α grows while the entropy is below its target
            log_alpha, gradient, mean, square = self._temperature_rows
            gradient[0] = (-self._width if hp.target_entropy == "auto" else hp.target_entropy) - entropy
            optimizers.adam(log_alpha, gradient, mean, square, 1.0, rate, count, 0.9, 0.999, 1e-8)
        if count % hp.target_update_interval == 0:
            self.backend.blend(self.targets.parameters, self.critics.parameters, hp.tau)
        if not report:
            return {}
        return {
            "actor_loss": -alpha * entropy - np.minimum(*q).mean(),
            "critic_loss": sum((error**2).mean() for error in errors) / 2,
            "ent_coef": alpha,
            "entropy_loss": -entropy,
            "learning_rate": rate,
            "n_updates": count,
        }

    def _draw(self, outputs: Matrix, inputs: Matrix) -> tuple[Vector, Matrix]:
        """Puts fresh actions into a critic's `inputs`; returns their log-probabilities and σ·ε."""
        log_probs, offsets = np.empty(len(outputs), np.float32), np.empty((len(outputs), self._width), np.float32)
        distributions.reparameterise(outputs, self.stream, inputs[:, self._features :], log_probs, offsets)
        return log_probs, offsets
