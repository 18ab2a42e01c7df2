"""A ring of past transitions for off-policy methods."""

from typing import NamedTuple

import numpy as np

from pgengine.kernels import experience
from pgengine.kernels.compile import Matrix, Stream, View64
from pgengine.kernels.experience import Rollout
from pgengine.normalization import ObservationEncoder
from pgengine.spaces import Space
from pgengine.state import State, Stateful


class Transitions(NamedTuple):
    inputs: Matrix
    """Rows of [features | action], as a critic takes them."""
    next_inputs: Matrix
    """The same for the next observation, with room for an action."""
    outcomes: View64
    """Rows of [reward, terminated]."""


def row_format(observations: Space, actions: Space) -> tuple[int, np.dtype[np.floating]]:
    """A stored row's length and type: float32, unless that would lose some of the observation."""
    exact = observations.type == "box" and np.can_cast(observations.dtype, np.float32)
    return 2 * observations.width + actions.width + 2, np.dtype(np.float32 if exact else np.float64)


class ReplayBuffer(Stateful):
    """Keeps observations raw, so that they are always seen through the current normaliser."""

    saved = ("added",)

    def __init__(self, capacity: int, observations: Space, actions: Space) -> None:
        length, dtype = row_format(observations, actions)
        self.table = np.zeros((capacity, length), dtype)  # the system commits its pages only as they are written
        self.added = 0
        self._width, self._action_width = observations.width, actions.width

    def __len__(self) -> int:
        return min(self.added, len(self.table))

    def add(self, rollout: Rollout) -> None:
        experience.remember(rollout, self.table, self.added)
        self.added += len(rollout.rewards)

    def sample(self, size: int, encoder: ObservationEncoder, stream: Stream) -> Transitions:
        rows, width = np.empty((size, self.table.shape[1])), self._width
        experience.recall(self.table, len(self), stream, rows)
        inputs, next_inputs = np.empty((2, size, encoder.features + self._action_width), np.float32)
        encoder.encode_into(rows[:, :width], inputs)
        encoder.encode_into(rows[:, width : 2 * width], next_inputs)
        inputs[:, encoder.features :] = rows[:, 2 * width : -2]
        return Transitions(inputs, next_inputs, rows[:, -2:])

    def state_dict(self) -> State:
        return super().state_dict() | {"table": self.table[: len(self)]}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.table[: len(self)] = state["table"]
