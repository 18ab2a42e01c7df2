"""A softmax or Gaussian actor with an optimiser: the start of every method but the pathwise ones."""

from typing import Annotated, ClassVar, TypeVar

import numpy as np

from pgengine.algorithms.base import Algorithm
from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.distribution import Distribution
from pgengine.errors import InvalidInput
from pgengine.networks.architecture import Architecture
from pgengine.networks.optimizer import Optimizer
from pgengine.networks.weights import Weights
from pgengine.task import Task
from pgengine.validation import real


class ActorHyperparameters(Hyperparameters):
    ortho_init: bool = True
    """Start from orthogonal weights, with a small last layer so that the first policy is nearly uniform."""
    log_std_init: Annotated[float, real(ge=-20, le=20)] = -0.7
    """The first log standard deviation of continuous actions, in units of half their range. Much wider, and so many
    are clipped that the mean can drift out of bounds."""
    logits_init: tuple[Annotated[float, real(ge=-100, le=100)], ...] | None = None
    """The first logits of discrete actions, one for each option; null for all 0."""


H = TypeVar("H", bound=ActorHyperparameters)


class Stochastic(Algorithm[H]):
    saved: ClassVar[tuple[str, ...]] = ("weights", "optimizer")
    joint: ClassVar[tuple[str, ...]] = ("actor",)
    """The networks in `weights`, which move together by one clipped gradient."""

    def __init__(self, hp: H, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        if task.language:
            self.weights: Weights = task.language.weights
            self.policy = task.language.policy
            self.optimizer = Optimizer(self.weights, hp.optimizer, hp.max_grad_norm, epsilon=1e-8)
        else:
            self.weights, self.optimizer = self._optimised(*self.joint)
            self.policy = self._policy(self.weights)
            self._start_outputs()
        self.actor, self.distribution = self.policy.actor, self.policy.distribution

    def _start_outputs(self) -> None:
        hp, state, architecture = self.hp, self.weights.state_dict(), self.architecture(self.hp, self.task)["actor"]
        if architecture.constants:
            state["actor.constants"][:] = hp.log_std_init
        if hp.logits_init:
            offsets = (
                state[f"actor.{len(architecture.hidden)}.bias"][:, None]
                if architecture.bias
                else state["actor.0.weight"]
            )
            offsets[: len(hp.logits_init)] += np.array(hp.logits_init)[:, None]
        self.weights.load_state_dict(state)

    @classmethod
    def check(cls, hp: H, task: Task) -> None:
        super().check(hp, task)
        options = int(task.action_space.columns.choices.sum())
        if hp.logits_init is not None and len(hp.logits_init) != options:
            raise InvalidInput.of("hyperparameters.logits_init", f"expected {options}, one for each discrete option")

    @classmethod
    def architecture(cls, hp: H, task: Task) -> dict[str, Architecture]:
        pi = Distribution(task.action_space)
        return {"actor": hp.network("pi", task, pi.logits + pi.gaussians, constants=pi.gaussians)}

    def _optimised(self, *names: str) -> tuple[Weights, Optimizer]:
        weights = self._weights(*names, head_gains={"actor": 0.01, "critic": 1.0} if self.hp.ortho_init else None)
        return weights, Optimizer(weights, self.hp.optimizer, self.hp.max_grad_norm, epsilon=1e-5)
