"""Actor-critic (Sutton and Barto, sections 13.5 and 13.6) with a critic of v(s), of Q(s, a), or compatible with the
policy (Sutton et al., 1999), which makes it the natural actor-critic (Peters and Schaal, 2008; Bhatnagar et al., 2009).
"""

from typing import Literal

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.critics import ActionCritic
from pgengine.algorithms.hyperparameters import Coefficient, with_defaults
from pgengine.algorithms.natural import conjugate_gradient
from pgengine.algorithms.on_policy import GaeHyperparameters, OnPolicy, whole_episodes
from pgengine.collector import Plan
from pgengine.distribution import Distribution, Likelihood
from pgengine.kernels.compile import Vector
from pgengine.kernels.experience import Batch, Rollout
from pgengine.networks.architecture import Architecture
from pgengine.networks.weights import Alongside
from pgengine.schedule import Schedule, value_at
from pgengine.task import Task

_CG_STEPS = 20


@with_defaults(n_envs=8, n_steps=32, learning_rate=1e-3, gae_lambda=0.9)
class ActorCriticHyperparameters(GaeHyperparameters):
    critic: Literal["v", "q", "compatible"] = "v"
    """What weighs ∇log π: the advantage from v(s); Q(s, a); or w·∇log π fitted to that advantage, in which case the
    policy moves along w, the natural gradient."""
    critic_target: Literal["monte_carlo", "td0", "td_lambda"] = "td_lambda"
    """What the critic learns from. td_lambda takes `gae_lambda`; monte_carlo online is TD(1)."""
    update: Literal["batch", "step"] = "batch"
    """batch: one update on each rollout. step: online in one environment, after every step, with eligibility traces."""
    critic_learning_rate: Schedule = 0.005
    """The critic's step size."""
    q_baseline: bool = True
    """Weigh by Q(s, a) less its average under the policy, rather than by Q(s, a) itself."""
    cg_damping: Coefficient = 0.01
    """The ridge penalty of the compatible critic's least-squares fit to a batch."""
    ent_coef: Schedule = 0.0
    """The weight of the entropy bonus."""


class ActorCritic(OnPolicy[ActorCriticHyperparameters]):
    id = "actor_critic"
    title = "Actor-critic"
    Hyperparameters = ActorCriticHyperparameters
    saved = ("actor_trace", "critic_trace", "compatible")

    def __init__(self, hp: ActorCriticHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        self.lam = {"monte_carlo": 1.0, "td0": 0.0, "td_lambda": hp.gae_lambda}[hp.critic_target]
        if hp.critic == "q":
            self.critic = ActionCritic(self.critic_weights.networks["critic"], self.policy, self.stream)
        self.actor_trace, self.compatible = Alongside(self.weights), Alongside(self.weights)
        self.critic_trace = Alongside(self.critic_weights)

    @classmethod
    def architecture(cls, hp: ActorCriticHyperparameters, task: Task) -> dict[str, Architecture]:
        architectures = super().architecture(hp, task)
        if hp.critic == "q":
            architectures["critic"] = ActionCritic.architecture(
                architectures["critic"], Distribution(task.action_space)
            )
        return architectures

    @classmethod
    def plan(cls, hp: ActorCriticHyperparameters, task: Task) -> Plan:
        if hp.update == "step":
            return Plan(1, 1)
        return (
            whole_episodes(hp.n_envs, hp.n_steps, task) if hp.critic_target == "monte_carlo" else super().plan(hp, task)
        )

    def update(self, rollout: Rollout, steps: int, report: bool) -> Metrics:
        metrics = super().update(rollout, steps, report)
        if not self.objective.average if rollout.terminated[-1] else rollout.truncated[-1]:
            self.actor_trace.values[:] = self.critic_trace.values[:] = 0
        return metrics

    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        hp, advantages = self.hp, batch.advantages
        if isinstance(self.critic, ActionCritic):
            advantages = batch.values - self.critic.baseline(batch.features) if hp.q_baseline else batch.values
        pi = self.distribution.likelihood(self.actor.forward(batch.features), batch.actions)
        critic_rate, ent_coef = value_at(hp.critic_learning_rate, steps), value_at(hp.ent_coef, steps)
        if hp.update == "step":
            self._online_gradients(batch, pi, float(advantages[0]), ent_coef, critic_rate)
        else:
            self._batch_gradients(batch, pi, self.weigh(batch, advantages), ent_coef)
        self.critic_optimizer.step(critic_rate)
        self.optimizer.step(rate)
        return {"value_loss": (batch.advantages**2).mean(), "entropy_loss": -pi.entropies.mean()} if report else {}

    def _batch_gradients(self, batch: Batch, pi: Likelihood, weights: Vector, ent_coef: float) -> None:
        share = self.share(batch)
        self.critic_gradient(batch, share / 2)
        self.actor.backward(self.distribution.gradient(pi, share * weights, share * ent_coef))
        if self.hp.critic == "compatible":  # least squares: mean(ψψᵀ)·w = mean(A·ψ), with ψ = ∇log π

            def normal_matrix(w: Vector) -> Vector:
                fitted = (pi.scores * self.actor.jvp(w)).sum(axis=1)
                return np.float32(share) * (self._actor_gradient(pi, fitted) + np.float32(self.hp.cg_damping) * w)

            w = conjugate_gradient(normal_matrix, self.backend.read(self.weights.gradient), _CG_STEPS)
            self.backend.write(self.weights.gradient, w)

    def _online_gradients(
        self, step: Batch, pi: Likelihood, advantage: float, ent_coef: float, critic_rate: float
    ) -> None:
        """zʷ = γλ·zʷ + ∇v and zᶿ = γλ·zᶿ + γᵗ·∇log π; both networks move by δ times their trace."""
        assert self.critic
        one, delta = np.ones(1, np.float32), float(step.advantages[0])
        self.critic.differentiate(step.features, step.actions)
        trace = self.critic_trace.accumulate(self.gamma * self.lam, self.backend.read(self.critic_weights.gradient))
        self.backend.write(self.critic_weights.gradient, np.float32(delta) * trace)

        psi, discount = self._actor_gradient(pi, one), self.weigh(step, one)
        # Q already looks ahead, so it weighs this step alone.
        trace = self.actor_trace.accumulate(0 if self.hp.critic == "q" else self.gamma * self.lam, discount * psi)
        gradient = np.float32(advantage) * trace
        if ent_coef:
            gradient += self._actor_gradient(pi, 0 * one, ent_coef)
        if self.hp.critic == "compatible":  # the same least squares, by a stochastic gradient step
            gradient = self.compatible.accumulate(
                1, critic_rate * (gradient - discount * psi * (psi @ self.compatible.values))
            )
        self.backend.write(self.weights.gradient, gradient)

    def _actor_gradient(self, pi: Likelihood, weights: Vector, ent_coef: float = 0.0) -> Vector:
        self.actor.backward(self.distribution.gradient(pi, weights, ent_coef))
        return self.backend.read(self.weights.gradient)
