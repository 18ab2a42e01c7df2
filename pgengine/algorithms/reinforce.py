"""REINFORCE (Williams, 1992; Sutton and Barto, sections 13.3 and 13.4): the weight is the Monte Carlo return."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from pgengine.algorithms.base import Algorithm, Metrics
from pgengine.algorithms.hyperparameters import with_defaults
from pgengine.algorithms.on_policy import OnPolicy, OnPolicyHyperparameters, whole_episodes
from pgengine.collector import Plan
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Vector
from pgengine.kernels.experience import Batch
from pgengine.networks.architecture import Architecture
from pgengine.schedule import Schedule, value_at
from pgengine.task import Task


@with_defaults(n_envs=8, n_steps=1000, learning_rate=3e-3)
class _Hyperparameters(OnPolicyHyperparameters):
    update: Literal["batch", "step"] = "batch"
    """batch: one update on `n_envs` whole episodes. step: the textbook's, one episode and then an update for each of
    its steps in turn."""
    ent_coef: Schedule = 0.0
    """The weight of the entropy bonus."""


class ReinforceHyperparameters(_Hyperparameters):
    baseline: Literal["none", "mean", "greedy"] = "none"
    """What is taken from each return. mean: the average of all earlier returns. greedy, for text alone: the reward of
    the greedy text for the same prompt, which is self-critical training (Rennie et al., 2017)."""


class ReinforceBaselineHyperparameters(_Hyperparameters):
    critic_learning_rate: Schedule = 0.01
    """The step size of the baseline v(s)."""


H = TypeVar("H", bound=_Hyperparameters)


class _MonteCarlo(OnPolicy[H]):
    supports = Algorithm.supports | {"recurrent"}

    @classmethod
    def plan(cls, hp: H, task: Task) -> Plan:
        return whole_episodes(hp.n_envs if hp.update == "batch" else 1, hp.n_steps, task)

    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        hp, ent_coef, size = self.hp, value_at(self.hp.ent_coef, steps), len(batch.returns)
        parts = [batch] if hp.update == "batch" else [Batch(*(a[t : t + 1] for a in batch)) for t in range(size)]
        losses = np.zeros(3)
        for part in parts:
            errors = self._beyond_baseline(part, steps)
            weights, share = self.weigh(part, errors), self.share(part)
            pi = self.distribution.likelihood(self.actor.forward(part.features), part.actions)
            self.actor.backward(self.distribution.gradient(pi, share * weights, share * ent_coef))
            self.optimizer.step(rate)
            if report:
                losses += -(weights @ pi.log_probs), -pi.entropies.sum(), errors @ errors
        names = ("policy_loss", "entropy_loss", "value_loss")[: 3 if self.critic else 2]
        return dict(zip(names, losses / size, strict=False))

    @abstractmethod
    def _beyond_baseline(self, batch: Batch, steps: int) -> Vector:
        """G − b, after which the baseline learns from G."""


class Reinforce(_MonteCarlo[ReinforceHyperparameters]):
    id = "reinforce"
    title = "REINFORCE"
    Hyperparameters = ReinforceHyperparameters
    saved: ClassVar[tuple[str, ...]] = ("mean_return", "returns_seen")
    supports = _MonteCarlo.supports | {"text"}
    mean_return, returns_seen = 0.0, 0

    @classmethod
    def check(cls, hp: ReinforceHyperparameters, task: Task) -> None:
        super().check(hp, task)
        if hp.baseline == "greedy" and not task.language:
            raise InvalidInput.of("hyperparameters.baseline", "greedy needs a text environment; try mean")

    @classmethod
    def architecture(cls, hp: ReinforceHyperparameters, task: Task) -> dict[str, Architecture]:
        return {"actor": super().architecture(hp, task)["actor"]}

    def collect(self, collector: Any) -> Any:
        if self.hp.baseline == "greedy":
            self._greedy_rewards: Vector = collector.greedy_rewards()
        return super().collect(collector)

    def _beyond_baseline(self, batch: Batch, steps: int) -> Vector:
        if self.hp.baseline == "none":
            return batch.returns
        if self.hp.baseline == "greedy":
            return batch.returns - self._greedy_rewards.take(batch.features[:, -1].astype(np.int64))
        mean = float(batch.returns.mean())
        errors = batch.returns - np.float32(self.mean_return if self.returns_seen else mean)
        self.returns_seen += len(errors)
        self.mean_return += (mean - self.mean_return) * len(errors) / self.returns_seen
        return errors


class ReinforceBaseline(_MonteCarlo[ReinforceBaselineHyperparameters]):
    id = "reinforce_baseline"
    title = "REINFORCE with a learned baseline"
    Hyperparameters = ReinforceBaselineHyperparameters

    def _beyond_baseline(self, batch: Batch, steps: int) -> Vector:
        # φ += η·γᵗ·δ·∇v in the textbook form.
        discount = batch.discounts[0] if self.hp.update == "step" and self.objective.name == "start_value" else 1
        errors = self.critic_gradient(batch, self.share(batch) * float(discount) / 2)
        self.critic_optimizer.step(value_at(self.hp.critic_learning_rate, steps))
        return errors
