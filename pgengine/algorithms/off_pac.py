"""Off-policy actor-critic (Degris, White and Sutton, 2012): learns a policy online while acting uniformly at random.

The critic is GTD(λ). With a linear network this is the paper's algorithm; with hidden layers, ∇v takes the place of
the features.
"""

import math

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.hyperparameters import Fraction, RewardHyperparameters, with_defaults
from pgengine.algorithms.stochastic import ActorHyperparameters, Stochastic
from pgengine.collector import Collector, Plan
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix, Vector
from pgengine.kernels.distributions import UNIFORM
from pgengine.kernels.experience import Rollout
from pgengine.networks.architecture import Architecture
from pgengine.networks.weights import Alongside
from pgengine.normalization import RewardScaler
from pgengine.schedule import Schedule, value_at
from pgengine.spaces import Space
from pgengine.task import Task

_STEPS_AT_ONCE = 32  # the behaviour does not depend on what is learnt, so collecting ahead changes nothing


@with_defaults(net_arch="linear", optimizer="sgd", learning_rate=0.02)
class OffPACHyperparameters(ActorHyperparameters, RewardHyperparameters):
    gae_lambda: Fraction = 0.0
    """λ, the decay of both eligibility traces."""
    critic_learning_rate: Schedule = 0.06
    """The step size of v. As in the paper, all three are divided by the number of active features."""
    correction_learning_rate: Schedule = 0.002
    """The step size of GTD's second weights, which keep v from diverging off-policy."""


class OffPAC(Stochastic[OffPACHyperparameters]):
    id = "off_pac"
    title = "Off-policy actor-critic"
    Hyperparameters = OffPACHyperparameters
    saved = ("critic_weights", "critic_optimizer", "actor_trace", "critic_trace", "correction", "reward_scaler")

    def __init__(self, hp: OffPACHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        self.critic_weights, self.critic_optimizer = self._optimised("critic")
        self.critic, self.actor_trace = self.critic_weights.networks["critic"], Alongside(self.weights)
        self.critic_trace, self.correction = Alongside(self.critic_weights), Alongside(self.critic_weights)
        self._active = self.policy.layout.stacked + (hp.net_arch != "tabular")  # a bias is one too
        self.reward_scaler, self._one = RewardScaler(hp.norm_reward, 0.0, 1), np.ones((1, 1), np.float32)

    @classmethod
    def misfit(cls, observation_space: Space, action_space: Space) -> str | None:
        # A uniform choice covers all that a softmax can do, which it would not for a Gaussian.
        return (
            "off_pac needs discrete actions"
            if not action_space.columns.choices.all()
            else super().misfit(observation_space, action_space)
        )

    @classmethod
    def check(cls, hp: OffPACHyperparameters, task: Task) -> None:
        super().check(hp, task)
        if hp.n_envs != 1:
            raise InvalidInput.of("hyperparameters.n_envs", "off_pac learns online, in one environment")

    @classmethod
    def architecture(cls, hp: OffPACHyperparameters, task: Task) -> dict[str, Architecture]:
        return super().architecture(hp, task) | {"critic": hp.network("vf", task, 1)}

    @classmethod
    def plan(cls, hp: OffPACHyperparameters, task: Task) -> Plan:
        return Plan(1, _STEPS_AT_ONCE)

    def collect(self, collector: Collector) -> Rollout:
        return collector.collect(UNIFORM)

    def update(self, r: Rollout, steps: int, report: bool) -> Metrics:
        hp, scale, next_features = (
            self.hp,
            self.reward_scaler.observe(r),
            self.policy.encoder.encode(r.next_observations),
        )
        rate, critic_rate, correction_rate = (
            value_at(each, steps) / self._active
            for each in (hp.learning_rate, hp.critic_learning_rate, hp.correction_learning_rate)
        )
        squares, decay, w = 0.0, hp.gamma * hp.gae_lambda, self.correction.values
        for t in range(len(r.rewards)):
            now, gamma = slice(t, t + 1), 0.0 if r.terminated[t] else hp.gamma
            (value, x), (next_value, next_x) = self._value(r.features[now]), self._value(next_features[now])
            pi = self.distribution.likelihood(self.actor.forward(r.features[now]), r.actions[now])
            self.actor.backward(pi.scores)
            delta = float(scale * r.rewards[t] + gamma * next_value - value)
            rho = math.exp(min(pi.log_probs[0] - r.log_probs[t], 80.0))

            trace = self.critic_trace.accumulate(rho * decay, rho * x)
            self.backend.write(
                self.critic_weights.gradient, delta * trace - gamma * (1 - hp.gae_lambda) * float(w @ trace) * next_x
            )
            self.correction.accumulate(
                1, np.float32(correction_rate * delta) * trace - np.float32(correction_rate * (w @ x)) * x
            )
            trace = self.actor_trace.accumulate(rho * decay, rho * self.backend.read(self.weights.gradient))
            self.backend.write(self.weights.gradient, delta * trace)
            self.critic_optimizer.step(critic_rate)
            self.optimizer.step(rate)
            if r.terminated[t] or r.truncated[t]:
                self.actor_trace.values[:] = self.critic_trace.values[:] = 0
            squares += delta * delta
        return {"value_loss": squares / len(r.rewards), "learning_rate": rate, "n_updates": self.optimizer.count}

    def _value(self, features: Matrix) -> tuple[float, Vector]:
        value = self.critic.forward(features).item()
        self.critic.backward(self._one)
        return value, self.backend.read(self.critic_weights.gradient)
