"""Gymnasium's spaces as ours."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from pgengine.spaces import Agents, Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

# Many environments write the largest float32 where they mean "no bound".
_UNBOUNDED = 1e30


class AgentSpaces(gymnasium.spaces.Dict):
    """A space for each of several agents."""


def from_gymnasium(space: gymnasium.Space[Any]) -> Space:
    """Raises ValueError for a space whose values have no fixed size."""
    match space:
        case gymnasium.spaces.Box():
            return Box(shape=space.shape, dtype=str(space.dtype), low=_bound(space.low), high=_bound(space.high))
        case gymnasium.spaces.Discrete():
            return Discrete(n=int(space.n), start=int(space.start))
        case gymnasium.spaces.MultiDiscrete():
            nvec, start = tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist())
            return MultiDiscrete(shape=space.shape, nvec=nvec, start=start)
        case gymnasium.spaces.MultiBinary():
            return MultiBinary(shape=space.shape)
        case gymnasium.spaces.Tuple():
            return Tuple(spaces=tuple(map(from_gymnasium, space.spaces)))
        case gymnasium.spaces.Dict():
            kind = Agents if isinstance(space, AgentSpaces) else Dict
            return kind(keys=tuple(space.spaces), spaces=tuple(map(from_gymnasium, space.spaces.values())))
    raise ValueError(f"{type(space).__name__} spaces are not supported")


def _bound(array: NDArray[Any]) -> float | tuple[float | None, ...] | None:
    bounds = tuple(bound if abs(bound) < _UNBOUNDED else None for bound in array.astype(np.float64).ravel().tolist())
    return bounds[0] if len(set(bounds)) == 1 else bounds
