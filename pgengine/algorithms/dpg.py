"""The deterministic policy gradient, ∇J = E[∇ₐQ(s, a)·∇μ(s)] at a = μ(s) (Silver et al., 2014).

DDPG (Lillicrap et al., 2016) adds replay and target networks. TD3 (Fujimoto et al., 2018) adds a second critic, noise
on the target's action, and a delay between the actor's updates. The three differ only in their settings.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, ClassVar, TypeVar

import numpy as np

from pgengine.algorithms.base import Metrics
from pgengine.algorithms.hyperparameters import Coefficient, Positive, Repeats, with_defaults
from pgengine.algorithms.off_policy import OffPolicy, OffPolicyHyperparameters
from pgengine.crew import each
from pgengine.kernels.compile import Matrix, Vector
from pgengine.kernels.estimators import soft_targets
from pgengine.kernels.random import normals
from pgengine.networks.architecture import Architecture
from pgengine.networks.weights import Weights
from pgengine.replay import Transitions
from pgengine.spaces import Space
from pgengine.task import Task
from pgengine.validation import whole


@with_defaults(learning_rate=1e-3)
class DeterministicHyperparameters(OffPolicyHyperparameters):
    action_noise: Positive = 0.1
    """The standard deviation of the Gaussian noise that explores, in units of half the action's range."""
    policy_delay: Repeats = 1
    """The critic's updates for each of the actor's and the targets'."""


class DDPGHyperparameters(DeterministicHyperparameters):
    n_critics: Annotated[int, whole(1, 2)] = 1
    """With two, targets take the lower."""
    target_policy_noise: Coefficient = 0.0
    """The standard deviation of the noise on the target's action."""
    target_noise_clip: Coefficient = 0.5
    """The limit on that noise."""


@with_defaults(n_critics=2, policy_delay=2, target_policy_noise=0.2)
class TD3Hyperparameters(DDPGHyperparameters):
    pass


# No replay and no target networks: each step of 64 environments is learnt from as it comes, and forgotten. The critic
# then knows only the present policy, so it must learn faster than that changes.
@with_defaults(
    n_envs=64,
    buffer_size=64,
    batch_size=64,
    tau=1.0,
    learning_starts=0,
    policy_delay=4,
    action_noise=0.6,
    net_arch=(64, 64),
    gamma=0.95,
)
class DPGHyperparameters(DDPGHyperparameters):
    pass


H = TypeVar("H", bound=DeterministicHyperparameters)


class Deterministic(OffPolicy[H]):
    saved: ClassVar[tuple[str, ...]] = ("target_actor",)

    def __init__(self, hp: H, task: Task, seed: int) -> None:
        _, low, high = task.action_space.columns
        self.bounded = bool(np.isfinite(high - low).all())
        super().__init__(hp, task, seed, "mean" if self.bounded else "none")
        self.target_actor = Weights(self.backend, **self.actor.architectures)

    def begin(self, warm: bool) -> None:
        super().begin(warm)
        state = self.actor.state_dict()
        # The noise is the policy's standard deviation, which gets no gradient and so stays as set.
        state |= {
            name: np.full_like(state[name], math.log(self.hp.action_noise)) for name in state if "constants" in name
        }
        self.actor.load_state_dict(state)
        self.target_actor.load_state_dict(state)

    @classmethod
    def misfit(cls, observation_space: Space, action_space: Space) -> str | None:
        if action_space.columns.choices.any():
            return f"{cls.id} needs continuous actions"
        return super().misfit(observation_space, action_space)

    def improve(self, batch: Transitions, reward_scale: float, rate: float, report: bool) -> Metrics:
        batch.next_inputs[:, self.features :] = self.act(self.target_actor.actor.predict(batch.next_inputs))
        losses = self.critic_gradient(batch, reward_scale)
        self.critic_optimizer.step(rate)
        due = self.critic_optimizer.count % self.hp.policy_delay == 0
        if not (due or report):
            return {}
        outputs = self.policy.actor.forward(batch.inputs)
        actions, d_outputs = self.act(outputs), np.zeros_like(outputs)
        q, d_actions = self.action_gradient(batch.inputs, actions)
        if due:
            d_outputs[:, : self.width] = d_actions * (1 - actions * actions) if self.bounded else d_actions
            self.policy.actor.backward(d_outputs)
            self.actor_optimizer.step(rate)
            self.backend.blend(self.targets.parameters, self.critics.parameters, self.hp.tau)
            self.backend.blend(self.target_actor.parameters, self.actor.parameters, self.hp.tau)
        return {"critic_loss": float(np.mean(losses)), "actor_loss": -q.mean()} if report else {}

    def act(self, outputs: Matrix) -> Matrix:
        return np.tanh(outputs[:, : self.width]) if self.bounded else outputs[:, : self.width]

    @abstractmethod
    def critic_gradient(self, batch: Transitions, reward_scale: float) -> Sequence[Vector]:
        """Sets the critics' gradient, and returns their losses. The target's actions are in `next_inputs`."""

    @abstractmethod
    def action_gradient(self, inputs: Matrix, actions: Matrix) -> tuple[Matrix, Matrix]:
        """Q at these actions in place of those in `inputs`, and the gradient of its mean in them."""


class DDPG(Deterministic[DDPGHyperparameters]):
    id = "ddpg"
    title = "Deep deterministic policy gradient"
    Hyperparameters = DDPGHyperparameters

    @classmethod
    def architecture(cls, hp: DDPGHyperparameters, task: Task) -> dict[str, Architecture]:
        width = task.action_space.width
        critics = dict.fromkeys(
            ("first_critic", "second_critic")[: hp.n_critics], hp.network("vf", task, 1, actions=width)
        )
        return {"actor": hp.network("pi", task, width, constants=width), **critics}

    def critic_gradient(self, batch: Transitions, reward_scale: float) -> Sequence[Vector]:
        hp, actions, targets = self.hp, batch.next_inputs[:, self.features :], np.zeros(len(batch.inputs), np.float32)
        if hp.target_policy_noise:
            noise, limit = np.empty(actions.shape, np.float32), 1 if self.bounded else np.inf
            normals(self.stream, hp.target_policy_noise, hp.target_noise_clip, noise)
            actions[:] = np.minimum(np.maximum(actions + noise, -limit), limit)
        next_q = each(lambda target: target.predict(batch.next_inputs), self.target_networks)
        soft_targets(batch.outcomes, reward_scale, next_q[0], next_q[-1], 0.0, targets, targets)
        return each(lambda critic: critic.regress(batch.inputs, targets, 1.0) ** 2, self.critic_networks)

    def action_gradient(self, inputs: Matrix, actions: Matrix) -> tuple[Matrix, Matrix]:
        inputs[:, self.features :], critic = actions, self.critics.networks["first_critic"]
        q = critic.forward(inputs)
        return q, critic.input_gradient(np.full_like(q, 1 / len(q)), self.width)


class TD3(DDPG):
    id = "td3"
    title = "Twin delayed DDPG"
    Hyperparameters = TD3Hyperparameters


class DPG(DDPG):
    id = "dpg"
    title = "Deterministic policy gradient"
    Hyperparameters = DPGHyperparameters
