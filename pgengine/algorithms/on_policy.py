"""What on-policy methods share: objectives, advantages, minibatches and the critic's update."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, ClassVar, TypeVar

import numpy as np

from pgengine.algorithms.averaging import AveragePolicy
from pgengine.algorithms.base import Metrics
from pgengine.algorithms.critics import StateCritic
from pgengine.algorithms.hyperparameters import Count, Fraction, ObjectiveHyperparameters
from pgengine.algorithms.stochastic import ActorHyperparameters, Stochastic
from pgengine.collector import Plan
from pgengine.errors import InvalidInput
from pgengine.kernels import estimators
from pgengine.kernels.compile import Ints, Vector
from pgengine.kernels.experience import Batch, Rollout, reorder
from pgengine.kernels.random import permutation
from pgengine.layout import Layout
from pgengine.networks.architecture import Architecture
from pgengine.normalization import RewardScaler
from pgengine.off_policy_returns import v_trace
from pgengine.policy import Policy
from pgengine.schedule import value_at
from pgengine.task import Task
from pgengine.validation import real


class OnPolicyHyperparameters(ActorHyperparameters, ObjectiveHyperparameters):
    n_steps: Count = 2048
    """Steps of each environment per update. A method that waits for whole episodes waits this long for each only
    where the environment has no time limit."""
    normalize_advantage: bool = True
    """Standardise the weights (advantages or returns) of each batch."""
    reward_rate_step: Annotated[float, real(gt=0, le=1)] = 0.001
    """For the average objectives: the learned reward rate's step size, per transition."""
    policy_averaging: bool = False
    """Evaluate and serve the average of all the policies so far. It needs a discrete observation and action."""


class GaeHyperparameters(OnPolicyHyperparameters):
    gae_lambda: Fraction = 0.95
    """λ, which trades the advantage's bias (0: one-step TD) against its variance (1: Monte Carlo)."""


_SEQUENCE_STEPS = 32
H = TypeVar("H", bound=OnPolicyHyperparameters)


class OnPolicy(Stochastic[H]):
    saved: ClassVar[tuple[str, ...]] = ("critic_weights", "critic_optimizer", "reward_scaler", "reward_rate", "average")
    shares_convolutions: ClassVar[bool] = False
    """Whether the critic sees images through the actor's. Its gradient is then due before the actor's `backward`."""

    def __init__(self, hp: H, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        # A critic that is not in `joint`, or is a language model's, has an optimiser of its own.
        apart = self.architectures.keys() - (["actor"] if task.language else self.joint)
        self.critic_weights, self.critic_optimizer = self._optimised(*apart)
        network = (self.weights.networks | self.critic_weights.networks).get("critic")
        self.critic = StateCritic(network) if network else None
        self.objective, (self.n_envs, _, self.episodes, *_) = hp.maximised, self.plan(hp, task)
        self.gamma = 1.0 if self.objective.average else hp.gamma
        self.lam: float = getattr(hp, "gae_lambda", 1.0)
        self.reward_scaler = RewardScaler(hp.norm_reward, 0.0 if self.objective.average else hp.gamma, self.n_envs)
        self.reward_rate = 0.0
        self.average = AveragePolicy(self.policy) if hp.policy_averaging else None

    @classmethod
    def check(cls, hp: H, task: Task) -> None:
        super().check(hp, task)
        if hp.policy_averaging and (
            hp.n_stack > 1 or hp.recurrent or not task.observation_space.type == task.action_space.type == "discrete"
        ):
            raise InvalidInput.of("hyperparameters.policy_averaging", "needs one discrete observation and action")

    @classmethod
    def architecture(cls, hp: H, task: Task) -> dict[str, Architecture]:
        actor, critic = super().architecture(hp, task)["actor"], hp.network("vf", task, 1)
        if cls.shares_convolutions and critic.images:
            critic = hp.dense("vf", critic.extracted, 1, borrows=True)
        return {"actor": actor, "critic": critic}

    @classmethod
    def plan(cls, hp: H, task: Task) -> Plan:
        return whole_episodes(hp.n_envs, hp.n_steps, task) if task.language else Plan(hp.n_envs, hp.n_steps)

    def published(self) -> Policy:
        return self.average.policy() if self.average else self.policy

    def update(self, rollout: Rollout, steps: int, report: bool) -> Metrics:
        if self.average:
            self.average.observe(rollout)
        batch, rate = self.estimate(rollout), value_at(self.hp.learning_rate, steps)
        metrics = self.improve(batch, steps, rate, report)
        if not report:
            return {}
        metrics = {"learning_rate": rate, "n_updates": self.optimizer.count or self.critic_optimizer.count} | metrics
        if self.critic and len(batch.returns) > 1:
            spread = float(batch.returns.var())
            metrics["explained_variance"] = 1 - float(batch.advantages.var()) / spread if spread else np.nan
        if self.objective.average:
            metrics["reward_rate"] = self.reward_rate
        if gaussians := self.distribution.gaussians:
            metrics["std"] = float(np.exp(self.actor.predict(batch.features[:1])[0, -gaussians:]).mean())
        return metrics

    @abstractmethod
    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        """The update rule."""

    def estimate(self, rollout: Rollout) -> Batch:
        """The rollout with its advantages and λ-returns. With no critic, both are the Monte Carlo return."""
        r, scale = rollout, self.reward_scaler.observe(rollout)
        if self.objective.average:  # life goes on: the end of an episode is a step to the start of the next
            never, cut_short = np.zeros_like(r.terminated), r.truncated & ~r.terminated
            r = r._replace(rewards=r.rewards - self.reward_rate, terminated=never, truncated=cut_short)
        values, next_values = self._values(r)
        if self.objective.average:
            error = r.rewards.mean() + (next_values - values).mean() / scale
            self.reward_rate += (1 - (1 - self.hp.reward_rate_step) ** len(values)) * float(error)
        if limits := self.trace_limits:
            return self._corrected(r, scale, values, next_values, *limits)
        advantages, ends = np.empty_like(values), (r.terminated, r.truncated)
        estimators.gae(r.rewards, scale, values, next_values, *ends, self.n_envs, self.gamma, self.lam, advantages)
        return Batch(r.features, r.actions, r.log_probs, r.discounts, advantages, values + advantages)

    @property
    def trace_limits(self) -> tuple[float, float] | None:
        """V-trace's ρ̄ and c̄, if rollouts come from a policy that is some updates old."""
        return (1.0, 1.0) if self.task.remote else None

    def _corrected(self, r: Rollout, scale: float, values: Vector, next_values: Vector, rho: float, c: float) -> Batch:
        """As if the present policy had played."""
        log_probs = self.distribution.likelihood(self.actor.predict(r.features), r.actions).log_probs
        ratios, ended = np.exp(log_probs - r.log_probs), r.terminated | r.truncated
        traces = np.minimum(ratios, rho), self.lam * np.minimum(ratios, c)
        rewards, discounts = (scale * r.rewards).astype(np.float32), np.float32(self.gamma) * ~r.terminated
        returns, advantages = v_trace(rewards, values, next_values, discounts, ended, *traces, self.n_envs)
        return Batch(r.features, r.actions, log_probs, r.discounts, advantages, returns)

    def _values(self, r: Rollout) -> tuple[Vector, Vector]:
        if not self.critic:
            return np.zeros_like(r.log_probs), np.zeros_like(r.log_probs)
        values = self.critic.predict(r.features, r.actions)
        if self.task.language:  # every text terminates
            return values, np.roll(values, -1)
        # The next row holds the next value, except after a truncation.
        encode = self.policy.encoder.encode
        next_values = np.concatenate([values[self.n_envs :], self.critic.predict(encode(r.following))])
        if len(rows := r.truncated.nonzero()[0]):
            next_values[rows] = self.critic.predict(encode(r.next_observations[rows]))
        return values, next_values

    def minibatches(self, batch: Batch, size: int, epochs: int) -> Iterator[Batch]:
        """Shuffled passes. The last minibatch of each may be smaller, and the next pass overwrites them all."""
        if self.task.language:
            yield from self._whole_texts(batch, size, epochs)
            return
        if size >= len(batch.returns):
            yield from [batch] * epochs
            return
        order, shuffled = np.empty(len(batch.returns), np.int64), Batch(*map(np.empty_like, batch))
        parts = [Batch(*[array[start : start + size] for array in shuffled]) for start in range(0, len(order), size)]
        for _ in range(epochs):
            permutation(self.stream, order)
            reorder(batch, _by_sequence(batch, self.policy.layout, order) if self.hp.recurrent else order, shuffled)
            yield from parts

    def _whole_texts(self, batch: Batch, size: int, epochs: int) -> Iterator[Batch]:
        """A language model reads a text in one pass, so `size` counts texts."""
        places, texts = np.empty(self.episodes, np.int64), batch.features[:, -1].astype(int)
        for _ in range(epochs):
            permutation(self.stream, places)
            for part in range(-(-self.episodes // size)):
                yield Batch(*(array[places[texts] // size == part] for array in batch))

    def weigh(self, batch: Batch, advantages: Vector) -> Vector:
        """The weights on ∇log π: the advantages, standardised if asked, and times γᵗ for the start value."""
        if self.hp.normalize_advantage:
            advantages = advantages.copy()
            estimators.standardise(advantages)
        return advantages * batch.discounts if self.objective.name == "start_value" else advantages

    def share(self, batch: Batch) -> float:
        """Turns a mean over whole episodes' steps into a mean of their sums: the first would slight long episodes."""
        return len(batch.returns) / self.episodes if self.episodes else 1.0

    def critic_gradient(self, batch: Batch, coefficient: float, clip: float | None = None) -> Vector:
        """Sets the gradient of −coefficient·mean (return − v)², and returns the errors.

        With `clip`, v counts only up to that far from its value when the batch was collected.
        """
        assert self.critic
        if clip is None:
            return self.critic.regress(batch.features, batch.actions, batch.returns, coefficient)
        values = self.critic.predict(batch.features, batch.actions)
        counted = values.clip(batch.values - clip, batch.values + clip)
        # A clipped value has no gradient, as if it were its own target.
        self.critic.regress(
            batch.features, batch.actions, np.where(counted == values, batch.returns, values), coefficient
        )
        errors: Vector = batch.returns - counted
        return errors


def _by_sequence(batch: Batch, layout: Layout, shuffled: Ints) -> Ints:
    """A random order that keeps runs of one environment's steps together, for gradients to flow back along."""
    in_time = batch.features[:, layout.seen + layout.memory].argsort(kind="stable")
    return in_time[shuffled[np.arange(len(in_time)) // _SEQUENCE_STEPS].argsort(kind="stable")]


def whole_episodes(count: int, most_steps: int, task: Task) -> Plan:
    """One environment plays them in turn. With no time limit there is room for `most_steps` each."""
    return Plan(1, count * (task.time_limit or most_steps), episodes=count)
