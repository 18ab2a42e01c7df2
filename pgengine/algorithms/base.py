"""What the trainer needs of an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.collector import Plan
from pgengine.distribution import Squash
from pgengine.errors import InvalidInput
from pgengine.kernels.distributions import SAMPLE
from pgengine.kernels.random import new_stream
from pgengine.networks.architecture import Architecture, Team, parts
from pgengine.networks.backends import backend_for
from pgengine.networks.weights import Weights
from pgengine.policy import Policy
from pgengine.policy_info import PolicyInfo
from pgengine.seeding import Purpose
from pgengine.spaces import Agents, Space
from pgengine.state import State, Stateful, prefixed
from pgengine.task import Task

H = TypeVar("H", bound=Hyperparameters)
Metrics = dict[str, float]


class Algorithm(Stateful, ABC, Generic[H]):
    """Collects, then updates. All gradients are of an objective to maximise."""

    id: ClassVar[str]
    title: ClassVar[str]
    Hyperparameters: type[H]
    imitates: ClassVar[bool] = False
    """Whether it learns from a dataset's actions rather than from an environment's rewards."""
    supports: ClassVar[frozenset[str]] = frozenset({"masks", "images", "frame_stack"})
    """Of those three, "recurrent", "agents", "remote" and "text"."""
    kl_in_loss: ClassVar[bool] = False
    """Whether it penalises a language model's KL itself. For the others, the penalty is part of the reward."""
    saved: ClassVar[tuple[str, ...]] = ("policy", "stream")
    policy: Policy

    def __init__(self, hp: H, task: Task, seed: int) -> None:
        self.hp, self.task, self.architectures = hp, task, self.architecture(hp, task)
        self.stream = new_stream(seed, Purpose.UPDATES)
        self._initialiser = np.random.default_rng(new_stream(seed, Purpose.WEIGHTS))
        self.backend = backend_for(hp.device, self.needs_torch(hp, task))

    def begin(self, warm: bool) -> None:
        """Called once the actor has its first weights, which are another policy's if `warm`."""

    @classmethod
    def misfit(cls, observation_space: Space, action_space: Space) -> str | None:
        """Why the algorithm cannot work with these spaces, if it cannot."""
        return (
            f"{cls.id} needs a single agent"
            if isinstance(action_space, Agents) and "agents" not in cls.supports
            else None
        )

    @classmethod
    def check(cls, hp: H, task: Task) -> None:
        """Refuses hyperparameters that do not fit the task."""
        if hp.net_arch == "tabular" and (task.observation_space.type != "discrete" or hp.n_stack > 1 or hp.recurrent):
            raise InvalidInput.of("hyperparameters.net_arch", "a table needs one discrete observation; try 'linear'")

    @classmethod
    def needs_torch(cls, hp: H, task: Task) -> bool:
        return hp.on_torch or not cls.architecture(hp, task)["actor"].dense

    @classmethod
    @abstractmethod
    def architecture(cls, hp: H, task: Task) -> Mapping[str, Architecture | Team]:
        """Its networks by name, one of them "actor"."""

    @classmethod
    @abstractmethod
    def plan(cls, hp: H, task: Task) -> Plan:
        """What to collect between updates."""

    @classmethod
    def memory(cls, hp: H, task: Task) -> dict[str, int]:
        """About how many bytes it needs, by the hyperparameter that is most to blame for them."""
        plan, size = cls.plan(hp, task), sum(network.size for network in cls.architecture(hp, task).values())
        rows = plan.n_envs * plan.n_steps * (plan.actors or 1)
        # Each weight comes with a gradient, an optimiser's moments, and copies in checkpoints.
        return {
            "net_arch": (64 + 16 * plan.actors) * size,
            "n_envs" if plan.episodes else "n_steps": rows * cls._bytes_per_row(hp, task),
        }

    def mode(self, steps: int) -> int:
        """How actions are drawn after so many steps."""
        return SAMPLE

    def collect(self, collector: Any) -> Any:
        """The experience for one update."""
        return collector.collect(self.mode(collector.steps))

    @abstractmethod
    def update(self, experience: Any, /, steps: int, report: bool) -> Metrics:
        """Learns from what brought the count to `steps`. Metrics cost time: give them if `report`."""

    def published(self) -> Policy:
        """The policy to evaluate and serve."""
        return self.policy

    def _weights(self, *names: str, head_gains: dict[str, float] | None = None) -> Weights:
        """Freshly initialised networks that are optimised together; orthogonally, if `head_gains` is given."""
        weights = Weights(self.backend, **{name: self.architectures[name] for name in names})
        state: State = {}
        for name in names:
            gain = head_gains[name] if head_gains else None
            state |= prefixed(name, self.architectures[name].initial_weights(self._initialiser, gain))
        weights.load_state_dict(state)
        return weights

    def _policy(self, weights: Weights, squash: Squash = "none") -> Policy:
        info = PolicyInfo(
            algorithm=self.id,
            environment=self.task.environment,
            observation_space=self.task.observation_space,
            action_space=self.task.action_space,
            network=self.architectures["actor"],
            clip_obs=self.hp.clip_obs if self.hp.norm_obs else None,
            frames=self.hp.n_stack,
            masked=self.hp.layout(self.task).masked,
            squash=squash,
        )
        return Policy(info, weights)

    @classmethod
    def _bytes_per_row(cls, hp: H, task: Task) -> int:
        """For one transition, collected and put through the networks."""
        layout, networks = (
            hp.layout(task),
            [part for each in cls.architecture(hp, task).values() for part in parts(each)],
        )
        units = sum(
            2 * (each.inputs + each.extracted + each.outputs + each.constants) + sum(each.hidden) for each in networks
        )
        return (
            8 * (units + 8 * layout.memory) + 16 * layout.width + 12 * (layout.features + task.action_space.width) + 120
        )
