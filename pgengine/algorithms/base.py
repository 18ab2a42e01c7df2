"""What the trainer needs of an algorithm."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.collector import Plan
from pgengine.errors import InvalidInput
from pgengine.kernels.distributions import SAMPLE
from pgengine.kernels.random import new_stream
from pgengine.networks.interface import Backend
from pgengine.networks.mlp import Mlp
from pgengine.networks.on_kernels import KernelBackend
from pgengine.networks.weights import Weights
from pgengine.normalization import feature_count
from pgengine.policy import Policy, PolicyInfo
from pgengine.seeding import Purpose
from pgengine.spaces import Space
from pgengine.state import State, Stateful, prefixed

H = TypeVar("H", bound=Hyperparameters)
Metrics = dict[str, float]


class Task(NamedTuple):
    environment: str | None
    observation_space: Space
    action_space: Space
    time_limit: int | None


class Algorithm(Stateful, ABC, Generic[H]):
    """Collects, then updates. All gradients are of an objective to maximise."""

    id: ClassVar[str]
    title: ClassVar[str]
    Hyperparameters: type[H]
    imitates: ClassVar[bool] = False
    """Whether it learns from a dataset's actions rather than from an environment's rewards."""
    saved: ClassVar[tuple[str, ...]] = ("policy", "stream")
    policy: Policy

    def __init__(self, hp: H, task: Task, seed: int) -> None:
        self.hp, self.task, self.mlps = hp, task, self.architecture(hp, task)
        self.stream = new_stream(seed, Purpose.UPDATES)
        self._initialiser = np.random.default_rng(new_stream(seed, Purpose.WEIGHTS))
        self.backend: Backend = KernelBackend()
        if hp.on_torch:
            from pgengine.networks.on_torch import TorchBackend  # seconds to import, and optional

            self.backend = TorchBackend(hp.device)

    @classmethod
    def misfit(cls, observation_space: Space, action_space: Space) -> str | None:
        """Why the algorithm cannot work with these spaces, if it cannot."""
        return None

    @classmethod
    def check(cls, hp: H, task: Task) -> None:
        """Refuses hyperparameters that do not fit the task."""
        if hp.net_arch == "tabular" and task.observation_space.type != "discrete":
            raise InvalidInput.of("hyperparameters.net_arch", "a table needs a discrete observation; try 'linear'")

    @classmethod
    @abstractmethod
    def architecture(cls, hp: H, task: Task) -> dict[str, Mlp]:
        """Its networks by name, one of them "actor"."""

    @classmethod
    @abstractmethod
    def plan(cls, hp: H, task: Task) -> Plan:
        """What to collect between updates."""

    @classmethod
    def memory(cls, hp: H, task: Task) -> dict[str, int]:
        """About how many bytes it needs, by the hyperparameter that is most to blame for them."""
        plan, mlps = cls.plan(hp, task), cls.architecture(hp, task).values()
        return {
            "net_arch": sum(64 * mlp.size for mlp in mlps),  # with gradients, optimisers and checkpoints
            "n_envs" if plan.episodes else "n_steps": plan.n_envs * plan.n_steps * cls._bytes_per_row(hp, task),
        }

    def collect(self, collector: Any) -> Any:
        """The experience for one update."""
        return collector.collect(SAMPLE)

    @abstractmethod
    def update(self, experience: Any, /, steps: int, report: bool) -> Metrics:
        """Learns from what brought the count to `steps`. Metrics cost time: give them if `report`."""

    def published(self) -> Policy:
        """The policy to evaluate and serve."""
        return self.policy

    def _weights(self, *names: str, head_gains: dict[str, float] | None = None) -> Weights:
        """Freshly initialised networks that are optimised together; orthogonally, if `head_gains` is given."""
        weights = Weights(self.backend, **{name: self.mlps[name] for name in names})
        state: State = {}
        for name in names:
            gain = head_gains[name] if head_gains else None
            state |= prefixed(name, self.mlps[name].initial_weights(self._initialiser, gain))
        weights.load_state_dict(state)
        return weights

    def _policy(self, weights: Weights, squashed: bool) -> Policy:
        info = PolicyInfo(
            algorithm=self.id,
            environment=self.task.environment,
            observation_space=self.task.observation_space,
            action_space=self.task.action_space,
            network=self.mlps["actor"],
            clip_obs=self.hp.clip_obs if self.hp.norm_obs else None,
            squashed=squashed,
        )
        return Policy(info, weights)

    @classmethod
    def _bytes_per_row(cls, hp: H, task: Task) -> int:
        """For one transition, collected and put through the networks."""
        mlps, observations = cls.architecture(hp, task).values(), task.observation_space
        networks = sum(16 * (mlp.inputs + mlp.outputs + mlp.constants) + 8 * sum(mlp.hidden) for mlp in mlps)
        return networks + 16 * observations.width + 12 * (feature_count(observations) + task.action_space.width) + 120
