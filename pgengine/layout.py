"""All that a policy goes by at a step, as one row.

The row is [observation | older frames | recurrent memory | tag | extras]. The extras are the action mask, as something
to add to the logits, or each agent's reward and termination. As they are all in the row, replay buffers and minibatches
keep them with no code of their own.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix, Matrix64
from pgengine.networks.architecture import Image
from pgengine.spaces import Agents, Box, Space, leaves


class HasSpaces(Protocol):
    @property
    def observation_space(self) -> Space: ...

    @property
    def action_space(self) -> Space: ...


class Layout(NamedTuple):
    space: Space
    actions: Space
    frames: int = 1
    memory: int = 0
    masked: bool = False

    @property
    def masks(self) -> int:
        return int(self.actions.columns.choices.sum()) if self.masked else 0

    @property
    def seen(self) -> int:
        """How many features the frames make."""
        return self.frames * feature_count(self.space)

    @property
    def features(self) -> int:
        return self.seen + self.carried

    @property
    def stacked(self) -> int:
        return self.frames * self.space.width

    @property
    def extras(self) -> int:
        return 2 * len(self.space.keys) if isinstance(self.space, Agents) else self.masks

    @property
    def carried(self) -> int:
        """The columns after the frames, which reach the networks as they are."""
        return self.memory + bool(self.memory) + self.extras

    @property
    def width(self) -> int:
        return self.stacked + self.carried

    @property
    def state(self) -> slice:
        """What one step hands on to the next."""
        return slice(self.space.width, self.stacked + self.memory)

    def within(self, problem: HasSpaces) -> "Layout":
        """For playing a problem whose spaces differ at most in bounds and precision."""
        return self._replace(space=problem.observation_space, actions=problem.action_space)

    def begin(self, observations: Matrix64) -> Matrix64:
        """Rows for the start of an episode: the first frame stands in for older ones, and memory is 0."""
        return np.hstack([*[observations] * self.frames, np.zeros((len(observations), self.carried))])

    def hand_on(self, rows: Matrix64, memory: Matrix | None) -> Matrix64:
        """The `state` columns of the rows that follow these."""
        older = rows[:, : self.stacked - self.space.width]
        return older if memory is None else np.hstack([older, memory])


def same_layout(ours: Space, theirs: Space) -> bool:
    """Whether their values mean the same, whatever their bounds and precision."""

    def layout(space: Any) -> Any:
        if isinstance(space, dict):
            return {name: layout(value) for name, value in space.items() if name not in ("low", "high", "dtype")}
        return [layout(part) for part in space] if isinstance(space, tuple) else space

    return bool(layout(ours.model_dump()) == layout(theirs.model_dump()))


def other_space(ours: HasSpaces, theirs: HasSpaces) -> str | None:
    """Which of their two spaces does not have the `same_layout`, in words, if either."""
    if not same_layout(ours.observation_space, theirs.observation_space):
        return "observation space"
    return None if same_layout(ours.action_space, theirs.action_space) else "action space"


def require_fit(policy: HasSpaces, environment: HasSpaces, name: str) -> None:
    if other_space(policy, environment):
        raise InvalidInput.of("environment", f"{name} has other spaces than the policy")


def feature_count(space: Space) -> int:
    return int(np.maximum(space.columns.choices, 1).sum())


def images(space: Space) -> Iterator[tuple[Box, int, Image]]:
    """The parts of a space that are images, each with its first column and its place among the features."""
    feature = 0
    for _, leaf, columns in leaves(space):
        if isinstance(leaf, Box) and _is_image(leaf):
            first, second, third = (*leaf.shape, 1)[:3]
            yield leaf, columns.start, Image(start=feature, shape=(first, second, third))
        feature += feature_count(leaf)


def _is_image(box: Box) -> bool:
    """Three dimensions, or two of bytes, with both sides at least 5."""
    planar = len(box.shape) == 3 or (len(box.shape) == 2 and box.dtype == "uint8")
    return planar and math.prod(box.shape) > 0 and min(box.shape[1], max(box.shape[0], (*box.shape, 1)[2])) >= 5
