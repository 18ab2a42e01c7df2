"""Stein variational policy gradient (Liu et al., 2017): several policies, the particles, move together towards
p(θ) ∝ exp(J(θ)/α). Each follows its neighbours' gradients, and is pushed away from them.
"""

import math
from typing import Annotated

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.critics import StateCritic
from pgengine.algorithms.hyperparameters import Positive, with_defaults
from pgengine.algorithms.on_policy import GaeHyperparameters, OnPolicy, whole_episodes
from pgengine.collector import Collector, Plan
from pgengine.kernels.compile import Matrix
from pgengine.kernels.distributions import SAMPLE
from pgengine.kernels.experience import Batch, Rollout
from pgengine.networks.optimizer import Optimizer
from pgengine.networks.weights import Alongside, Weights
from pgengine.policy import Policy
from pgengine.schedule import Schedule, value_at
from pgengine.state import State, prefixed
from pgengine.task import Task
from pgengine.validation import whole


@with_defaults(n_envs=4, n_steps=1000, learning_rate=3e-3)
class SVPGHyperparameters(GaeHyperparameters):
    n_particles: Annotated[int, whole(1, 256)] = 8
    """Policies, each with a critic of its own. The one whose recent episodes were best is evaluated and served."""
    temperature: Positive = 1.0
    """α: the higher, the more the particles keep apart rather than climb."""
    critic_learning_rate: Schedule = 0.01
    """The critics' step size."""


def stein_direction(particles: Matrix, gradients: Matrix, temperature: float) -> Matrix:
    """Δθᵢ = mean over j of k(θⱼ, θᵢ)·∇J(θⱼ)/α + ∇ⱼk(θⱼ, θᵢ), with k = exp(−‖θᵢ − θⱼ‖²/h), h = median² / log(n + 1)."""
    centred, n = particles - particles.mean(axis=0), len(particles)
    products = centred @ centred.T
    distances = np.maximum(products.diagonal()[:, None] + products.diagonal() - 2 * products, 0)
    bandwidth = (float(np.median(distances[np.triu_indices(n, 1)])) if n > 1 else 0) / math.log(n + 1) or 1.0
    kernel = np.exp(-distances / bandwidth)
    repulsion = 2 / bandwidth * (kernel.sum(axis=1, keepdims=True) * centred - kernel @ centred)
    direction: Matrix = (kernel @ gradients / temperature + repulsion) / n
    return direction


class SVPG(OnPolicy[SVPGHyperparameters]):
    """The particles take turns in the actor, each for `n_envs` whole episodes; after the last, all move."""

    id = "svpg"
    title = "Stein variational policy gradient"
    Hyperparameters = SVPGHyperparameters
    saved = ("particles", "particle_optimizer", "gradients", "critics", "critic_optimizers", "scores", "turn")

    def __init__(self, hp: SVPGHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        self.particles = Weights(
            self.backend, **{f"particle_{n}": self.architectures["actor"] for n in range(hp.n_particles)}
        )
        self.particle_optimizer = Optimizer(self.particles, hp.optimizer, hp.max_grad_norm, epsilon=1e-8)
        self.gradients, self.scores, self.turn = Alongside(self.particles), np.full(hp.n_particles, -1e300), 0
        pairs = [self._optimised("critic") for _ in range(hp.n_particles)]
        self.critics, self.critic_optimizers = (dict(enumerate(part)) for part in zip(*pairs, strict=True))

    def begin(self, warm: bool) -> None:
        """From a given policy the particles start nearby; otherwise each has hidden layers of its own."""
        start, actor = self.backend.read(self.weights.parameters), self.architecture(self.hp, self.task)["actor"]
        state: State = {}
        for name in self.particles.spans:
            fresh = actor.initial_weights(self._initialiser, 0.01)
            own = {
                key: view + 0.01 * self._initialiser.standard_normal(view.shape)
                for key, view in actor.views(start).items()
            }
            hidden = {
                key: array for key, array in fresh.items() if not key.startswith((f"{len(actor.hidden)}.", "constants"))
            }
            state |= prefixed(name, own if warm else own | hidden)
        self.particles.load_state_dict(state | (prefixed("particle_0", actor.views(start)) if warm else {}))

    @classmethod
    def plan(cls, hp: SVPGHyperparameters, task: Task) -> Plan:
        return whole_episodes(hp.n_envs, hp.n_steps, task)

    @classmethod
    def memory(cls, hp: SVPGHyperparameters, task: Task) -> dict[str, int]:
        memory = super().memory(hp, task)
        return memory | {"n_particles": hp.n_particles * memory["net_arch"]}

    def published(self) -> Policy:
        self._take_turn(int(self.scores.argmax()))
        return super().published()

    def collect(self, collector: Collector) -> Rollout:
        self._take_turn(self.turn)
        rollout = collector.collect(SAMPLE)
        score = self.objective.score(collector.ended) if len(collector.ended) else float(rollout.rewards.mean())
        self.scores[self.turn] = score if self.scores[self.turn] < -1e299 else (self.scores[self.turn] + score) / 2
        return rollout

    def improve(self, batch: Batch, steps: int, rate: float, report: bool) -> Metrics:
        pi, share = self.distribution.likelihood(self.actor.forward(batch.features), batch.actions), self.share(batch)
        self.actor.backward(self.distribution.gradient(pi, share * self.weigh(batch, batch.advantages)))
        gradients = self.gradients.values.reshape(len(self.scores), -1)
        gradients[self.turn], errors = self.backend.read(self.weights.gradient), self.critic_gradient(batch, share / 2)
        self.critic_optimizers[self.turn].step(value_at(self.hp.critic_learning_rate, steps))
        self.turn = (self.turn + 1) % len(gradients)
        if not self.turn:
            particles = self.backend.read(self.particles.parameters).reshape(gradients.shape)
            self.backend.write(
                self.particles.gradient, stein_direction(particles, gradients, self.hp.temperature).ravel()
            )
            self.particle_optimizer.step(rate)
        return {
            "value_loss": (errors**2).mean(),
            "entropy_loss": -pi.entropies.mean(),
            "n_updates": self.particle_optimizer.count,
        }

    def _take_turn(self, particle: int) -> None:
        own = self.particles.parameters[self.particles.spans[f"particle_{particle}"]]
        self.backend.write(self.weights.parameters, self.backend.read(own))
        self.critic = StateCritic(self.critics[particle].networks["critic"])
