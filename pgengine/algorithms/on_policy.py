"""What on-policy actor-critics share: their networks, advantages, minibatches and the critic's update."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, ClassVar, NamedTuple, TypeVar

import numpy as np

from pgengine.algorithms.base import Algorithm, Metrics, Task
from pgengine.algorithms.hyperparameters import Count, Fraction, Hyperparameters
from pgengine.distribution import Distribution
from pgengine.kernels import estimators
from pgengine.kernels.compile import Matrix, Vector
from pgengine.kernels.experience import Rollout
from pgengine.kernels.random import permutation
from pgengine.networks.mlp import Mlp
from pgengine.networks.optimizer import Optimizer
from pgengine.networks.weights import Weights
from pgengine.normalization import RewardScaler, feature_count
from pgengine.schedule import value_at
from pgengine.validation import real


class OnPolicyHyperparameters(Hyperparameters):
    n_steps: Count = 2048
    """Steps of each environment per update."""
    gae_lambda: Fraction = 0.95
    """Trades the advantage's bias (0: one-step TD) against its variance (1: Monte Carlo)."""
    normalize_advantage: bool = True
    """Standardise the advantages of each batch."""
    ortho_init: bool = True
    """Start from orthogonal weights, with a small last layer so that the first policy is nearly uniform."""
    log_std_init: Annotated[float, real(ge=-20, le=20)] = -0.7
    """The first log standard deviation of continuous actions, in units of half their range. Much wider, and so many
    are clipped that the mean can drift out of bounds."""


class Batch(NamedTuple):
    features: Matrix
    actions: Matrix
    log_probs: Vector
    """Under the policy that collected them, as are the values."""
    values: Vector
    advantages: Vector
    returns: Vector


H = TypeVar("H", bound=OnPolicyHyperparameters)


class OnPolicy(Algorithm[H]):
    saved: ClassVar[tuple[str, ...]] = ("weights", "optimizer", "reward_scaler")
    optimised: tuple[str, ...] = ("actor", "critic")
    """The networks that the optimiser moves, with one clipped gradient."""

    def __init__(self, hp: H, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        self.weights = self._initial(*self.optimised)
        self.optimizer = Optimizer(self.weights, hp.optimizer, hp.max_grad_norm, epsilon=1e-5)
        self.policy = self._policy(
            self.weights if "actor" in self.optimised else self._initial("actor"), squashed=False
        )
        self.actor, self.critic = self.policy.actor, self.weights.networks["critic"]
        self.distribution = self.policy.distribution
        self.reward_scaler = RewardScaler(hp.norm_reward, hp.gamma, hp.n_envs)

    @classmethod
    def architecture(cls, hp: H, task: Task) -> dict[str, Mlp]:
        inputs, pi = feature_count(task.observation_space), Distribution(task.action_space, squashed=False)
        return {
            "actor": Mlp(
                inputs=inputs,
                hidden=hp.actor_widths,
                outputs=pi.logits + pi.gaussians,
                activation=hp.activation_fn,
                constants=pi.gaussians,
            ),
            "critic": Mlp(inputs=inputs, hidden=hp.critic_widths, outputs=1, activation=hp.activation_fn),
        }

    @classmethod
    def rollout_steps(cls, hp: H) -> int:
        return hp.n_steps

    @classmethod
    def memory(cls, hp: H, task: Task) -> dict[str, int]:
        networks, row, step = cls._footprint(hp, task)
        return {"net_arch": networks, "n_steps": hp.n_steps * hp.n_envs * (step + row)}

    def update(self, rollout: Rollout, steps: int, report: bool) -> Metrics:
        batch, rate = self.estimate(rollout), value_at(self.hp.learning_rate, steps)
        metrics = self.improve(batch, steps, rate, report)
        if not report:
            return {}
        spread = float(batch.returns.var())
        unexplained = float((batch.returns - batch.values).var()) / spread if spread else np.nan
        metrics |= {"learning_rate": rate, "explained_variance": 1 - unexplained, "n_updates": self.optimizer.count}
        if self.distribution.gaussians:
            metrics["std"] = float(
                np.exp(self.actor.predict(batch.features[:1])[0, -self.distribution.gaussians :]).mean()
            )
        return metrics

    @abstractmethod
    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        """The update rule."""

    def estimate(self, rollout: Rollout) -> Batch:
        """The rollout with its advantages and λ-returns."""
        hp, n_envs = self.hp, self.hp.n_envs
        values = self.critic.predict(rollout.features).ravel()
        # The next row holds the next state's value, except after a truncation and at the rollout's end.
        next_values, elsewhere = np.empty_like(values), rollout.truncated.copy()
        next_values[:-n_envs], elsewhere[-n_envs:] = values[n_envs:], True
        last_features = self.policy.encoder.encode(rollout.next_observations[elsewhere])
        next_values[elsewhere] = self.critic.predict(last_features).ravel()

        rewards, advantages = rollout.rewards * self.reward_scaler.observe(rollout), np.empty_like(values)
        ends = rollout.terminated, rollout.truncated
        estimators.gae(rewards, values, next_values, *ends, n_envs, hp.gamma, hp.gae_lambda, advantages)
        return Batch(rollout.features, rollout.actions, rollout.log_probs, values, advantages, values + advantages)

    def minibatches(self, batch: Batch, size: int) -> Iterator[Batch]:
        """One shuffled pass; the last minibatch may be smaller."""
        if size >= len(batch.values):
            yield batch
            return
        order = np.empty(len(batch.values), np.int64)
        permutation(self.stream, order)
        shuffled = [array.take(order, axis=0) for array in batch]
        for start in range(0, len(order), size):
            yield Batch(*[array[start : start + size] for array in shuffled])

    def advantages(self, batch: Batch) -> Vector:
        if not self.hp.normalize_advantage:
            return batch.advantages
        advantages = batch.advantages.copy()
        estimators.standardise(advantages)
        return advantages

    def critic_gradient(self, batch: Batch, coefficient: float, clip: float | None = None) -> Vector:
        """Sets the gradient of −coefficient·mean (return − v)², and returns the errors.

        With `clip`, v counts only up to that far from its value when the batch was collected.
        """
        values = self.critic.forward(batch.features).ravel()
        counted = values if clip is None else values.clip(batch.values - clip, batch.values + clip)
        errors = batch.returns - counted
        d_values = errors * (2 * coefficient / len(errors))
        if clip is not None:
            d_values *= counted == values
        self.critic.backward(d_values[:, None])
        return errors

    def _initial(self, *names: str) -> Weights:
        gains = {"actor": 0.01, "critic": 1.0} if self.hp.ortho_init else None
        return self._weights(*names, head_gains=gains, log_std=self.hp.log_std_init)
