"""A ring of past transitions for off-policy methods."""

from typing import ClassVar, NamedTuple

import numpy as np

from pgengine.kernels import experience, priorities
from pgengine.kernels.compile import Ints, Matrix, Matrix64, Stream, Vector, Vector64, unchecked
from pgengine.kernels.experience import Rollout
from pgengine.kernels.random import integers
from pgengine.layout import Layout
from pgengine.normalization import ObservationEncoder
from pgengine.state import State, Stateful


class Transitions(NamedTuple):
    inputs: Matrix
    """Rows of [features | action], as a critic takes them."""
    next_inputs: Matrix
    """The same for the observation to bootstrap from, with room for an action."""
    outcomes: Matrix64
    """Rows of [discounted rewards until then, the discount there or 0 on termination, whether the episode ended]."""


def row_format(layout: Layout, action_columns: int) -> tuple[int, np.dtype[np.floating]]:
    """A stored row's length and type: float32, unless that would lose some of the observation."""
    exact = layout.space.type == "box" and np.can_cast(layout.space.dtype, np.float32)
    return 2 * layout.width + action_columns + 3, np.dtype(np.float32 if exact else np.float64)


class ReplayBuffer(Stateful):
    """Keeps observations raw, so that they are always seen through the current normaliser."""

    saved: ClassVar[tuple[str, ...]] = ("added",)

    def __init__(
        self,
        capacity: int,
        encoder: ObservationEncoder,
        action_columns: int,
        n_envs: int,
        gamma: float,
        n_steps: int = 1,
    ) -> None:
        length, dtype = row_format(encoder.layout, action_columns)
        self.table = np.zeros((capacity, length), dtype)  # the system commits its pages only as they are written
        self.added, self._encoding, self._inputs_width = 0, encoder.encoding, encoder.features + action_columns
        self._returns, wide = (n_envs, n_steps, gamma), dtype == np.float64
        self._remember, self._recall = unchecked(experience.remember, wide), unchecked(experience.recall, wide)

    def __len__(self) -> int:
        return min(self.added, len(self.table))

    def add(self, rollout: Rollout) -> None:
        self._remember(rollout, self.table, self.added)
        self.added += len(rollout.rewards)

    def sample(self, size: int, stream: Stream) -> Transitions:
        places = np.empty(size, np.int64)
        integers(stream, len(self), places)
        return self.take(places)

    def take(self, places: Ints) -> Transitions:
        shape = len(places), self._inputs_width
        batch = Transitions(np.empty(shape, np.float32), np.empty(shape, np.float32), np.empty((len(places), 3)))
        self._recall(self.table, self.added, places, self._encoding, *self._returns, *batch)
        return batch

    def state_dict(self) -> State:
        return super().state_dict() | {"table": self.table[: len(self)]}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.table[: len(self)] = state["table"]


class Priorities(Stateful):
    """Prioritised replay (Schaul et al., 2016): P(i) ∝ pᵢ^α, corrected by weights (N·P(i))^−β."""

    saved = ("highest", "known")

    def __init__(self, replay: ReplayBuffer, alpha: float) -> None:
        self._replay, self._alpha, self._leaves = replay, alpha, 1 << (len(replay.table) - 1).bit_length()
        self._tree, self.highest, self.known = np.zeros(2 * self._leaves), 1.0, 0

    def draw(self, size: int, beta: float, stream: Stream) -> tuple[Ints, Vector]:
        """Places in the buffer, and their weights. New transitions come in at the highest priority so far."""
        new = np.arange(self.known, self._replay.added) % len(self._replay.table)
        priorities.assign(self._tree, new, np.full(len(new), self.highest))
        self.known, places = self._replay.added, np.empty(size, np.int64)
        priorities.draw(self._tree, stream, places)
        drawn = self._tree[self._leaves + places]
        return places, ((drawn / drawn.min()) ** -beta).astype(np.float32)

    def update(self, places: Ints, errors: Vector) -> None:
        values: Vector64 = (abs(errors.astype(np.float64)) + 1e-6) ** self._alpha
        self.highest = max(self.highest, float(values.max()))
        priorities.assign(self._tree, places, values)

    def state_dict(self) -> State:
        return super().state_dict() | {"leaves": self._tree[self._leaves :][: min(self.known, len(self._replay.table))]}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        priorities.assign(self._tree, np.arange(len(state["leaves"])), state["leaves"].copy())
