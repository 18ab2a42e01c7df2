"""What the methods that learn from a replay buffer through Q share: the buffer, the critics and their targets."""

from abc import abstractmethod
from typing import Annotated, ClassVar, TypeVar

from pgengine.algorithms.base import Algorithm, Metrics
from pgengine.algorithms.hyperparameters import Count, RewardHyperparameters, with_defaults
from pgengine.collector import Plan
from pgengine.distribution import Squash
from pgengine.errors import InvalidInput
from pgengine.kernels.distributions import SAMPLE, UNIFORM
from pgengine.kernels.experience import Rollout
from pgengine.networks.optimizer import Optimizer
from pgengine.networks.weights import Weights
from pgengine.normalization import RewardScaler
from pgengine.replay import ReplayBuffer, Transitions, row_format
from pgengine.schedule import value_at
from pgengine.task import Task
from pgengine.validation import real, whole


@with_defaults(net_arch=(256, 256), activation_fn="relu")
class OffPolicyHyperparameters(RewardHyperparameters):
    buffer_size: Count = 1_000_000
    """Transitions kept for replay."""
    learning_starts: Annotated[int, whole(0, 10**9)] = 100
    """Steps of uniformly random actions before the first update."""
    batch_size: Count = 256
    """Transitions per gradient step."""
    tau: Annotated[float, real(gt=0, le=1)] = 0.005
    """How far the target networks move towards the learned ones at each of their updates."""
    train_freq: Count = 1
    """Steps of each environment between updates."""
    gradient_steps: Annotated[int, whole(-1, 10**5)] = 1
    """Gradient steps per update; -1 for one per transition collected."""
    n_steps: Annotated[int, whole(1, 1000)] = 1
    """Rewards that a target sums before it bootstraps."""


H = TypeVar("H", bound=OffPolicyHyperparameters)


class OffPolicy(Algorithm[H]):
    supports = Algorithm.supports | {"remote"}
    saved: ClassVar[tuple[str, ...]] = (
        "actor",
        "critics",
        "targets",
        "actor_optimizer",
        "critic_optimizer",
        "replay",
        "reward_scaler",
    )

    def __init__(self, hp: H, task: Task, seed: int, squash: Squash) -> None:
        super().__init__(hp, task, seed)
        self.actor, self.critics = (
            self._weights("actor"),
            self._weights(*(name for name in self.architectures if name != "actor")),
        )
        self.targets = Weights(self.backend, **self.critics.architectures)
        self.critic_networks, self.target_networks = self.critics.networks.values(), self.targets.networks.values()
        self.actor_optimizer = Optimizer(self.actor, hp.optimizer, hp.max_grad_norm, epsilon=1e-8)
        self.critic_optimizer = Optimizer(self.critics, hp.optimizer, hp.max_grad_norm, epsilon=1e-8)
        self.policy = self._policy(self.actor, squash)
        self.features, self.width = self.policy.encoder.features, task.action_space.width
        self.replay = ReplayBuffer(hp.buffer_size, self.policy.encoder, self.width, hp.n_envs, hp.gamma, hp.n_steps)
        self.reward_scaler = self._reward_scaler()

    def _reward_scaler(self) -> RewardScaler:
        return RewardScaler(self.hp.norm_reward, 0.0, self.hp.n_envs)

    def begin(self, warm: bool) -> None:
        self.targets.load_state_dict(self.critics.state_dict())

    @classmethod
    def check(cls, hp: H, task: Task) -> None:
        super().check(hp, task)
        if not (hp.dense("vf", 1, 1).hidden or task.action_space.type == "discrete"):
            message = 'a critic that is linear in the action only pushes it to a bound; try {"pi": [], "vf": [64, 64]}'
            raise InvalidInput.of("hyperparameters.net_arch", message)

    @classmethod
    def plan(cls, hp: H, task: Task) -> Plan:
        return Plan(hp.n_envs, hp.train_freq)

    @classmethod
    def memory(cls, hp: H, task: Task) -> dict[str, int]:
        memory, (length, dtype) = super().memory(hp, task), row_format(hp.layout(task), task.action_space.width)
        return {
            "train_freq": memory.pop("n_steps"),
            "batch_size": hp.batch_size * cls._bytes_per_row(hp, task),
            "buffer_size": hp.buffer_size * length * dtype.itemsize,
            **memory,
        }

    def mode(self, steps: int) -> int:
        return UNIFORM if steps < self.hp.learning_starts else SAMPLE

    def update(self, rollout: Rollout, steps: int, report: bool) -> Metrics:
        hp, metrics = self.hp, {}
        self.replay.add(rollout)
        scale, rate = self.reward_scaler.observe(rollout), value_at(hp.learning_rate, steps)
        if steps > hp.learning_starts:
            for _ in range(len(rollout.rewards) if hp.gradient_steps < 0 else hp.gradient_steps):
                metrics = self.improve(self.draw(steps), scale, rate, report)
        return metrics | {"learning_rate": rate, "n_updates": self.critic_optimizer.count} if report else {}

    def draw(self, steps: int) -> Transitions:
        return self.replay.sample(self.hp.batch_size, self.stream)

    @abstractmethod
    def improve(self, batch: Transitions, reward_scale: float, rate: float, report: bool) -> Metrics:
        """One gradient step."""
