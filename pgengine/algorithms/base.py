"""What the trainer needs of an algorithm."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.kernels.distributions import SAMPLE
from pgengine.kernels.experience import Rollout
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
    environment: str
    observation_space: Space
    action_space: Space


class Algorithm(Stateful, ABC, Generic[H]):
    """Learns from rollouts. All gradients are of an objective to maximise."""

    id: ClassVar[str]
    title: ClassVar[str]
    Hyperparameters: type[H]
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
    @abstractmethod
    def architecture(cls, hp: H, task: Task) -> dict[str, Mlp]:
        """Its networks by name, one of them "actor"."""

    @classmethod
    @abstractmethod
    def rollout_steps(cls, hp: H) -> int:
        """Steps of each environment between updates."""

    @classmethod
    @abstractmethod
    def memory(cls, hp: H, task: Task) -> dict[str, int]:
        """About how many bytes it needs, by the hyperparameter that is most to blame for them."""

    @abstractmethod
    def update(self, rollout: Rollout, steps: int, report: bool) -> Metrics:
        """Learns from the rollout that brought the count to `steps`. Metrics cost time: give them if `report`."""

    def exploration(self, steps: int) -> int:
        """How the next rollout draws its actions."""
        return SAMPLE

    def _weights(self, *names: str, head_gains: dict[str, float] | None = None, log_std: float = 0.0) -> Weights:
        """Freshly initialised networks that are optimised together; orthogonally, if `head_gains` is given."""
        weights = Weights(self.backend, **{name: self.mlps[name] for name in names})
        state: State = {}
        for name in names:
            gain = head_gains[name] if head_gains else None
            state |= prefixed(name, self.mlps[name].initial_weights(self._initialiser, gain, log_std))
        weights.load_state_dict(state)
        return weights

    def _policy(self, weights: Weights, squashed: bool) -> Policy:
        clip = self.hp.clip_obs if self.hp.norm_obs else None
        info = PolicyInfo(
            algorithm=self.id, **self.task._asdict(), network=self.mlps["actor"], clip_obs=clip, squashed=squashed
        )
        return Policy(info, weights)

    @classmethod
    def _footprint(cls, hp: H, task: Task) -> tuple[int, int, int]:
        """Bytes for the networks with their optimisers and checkpoints, per row of a batch, and per step collected."""
        mlps = cls.architecture(hp, task).values()
        row = sum(16 * (mlp.inputs + mlp.outputs + mlp.constants) + 8 * sum(mlp.hidden) for mlp in mlps)
        step = 16 * task.observation_space.width + 12 * (
            feature_count(task.observation_space) + task.action_space.width
        )
        return sum(64 * mlp.size for mlp in mlps), row, step + 100
