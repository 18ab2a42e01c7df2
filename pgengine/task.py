"""What an algorithm is told about its problem."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator

from pgengine.spaces import Agents, Space
from pgengine.validation import Model

_MOST_COLUMNS = 10**6


class Language(Protocol):
    """A language model, which stands in for the actor that an algorithm would build.

    An episode is a text and a step is a token. The last column of a step's features is the number of its text.
    """

    weights: Any
    kl_coef: float
    critic_learning_rate: float

    @property
    def policy(self) -> Any: ...

    def reference_log_probs(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Of these steps' tokens, under the model that the job started from."""


class Task(NamedTuple):
    environment: str | None
    observation_space: Space
    action_space: Space
    time_limit: int | None
    has_masks: bool = False
    """Whether the environment says, in `info["action_mask"]`, which actions are allowed."""
    remote: bool = False
    """Whether simulators elsewhere play it, with a policy that is some updates old."""
    language: Language | None = None


class Spaces(Model):
    """A problem that a user describes by its spaces alone."""

    observation_space: Space
    action_space: Space

    @field_validator("observation_space", "action_space")
    @classmethod
    def _playable(cls, space: Space) -> Space:
        if isinstance(space, Agents):
            raise ValueError("a team of agents needs a registered environment; use a dict or a tuple")
        if not 0 < space.width <= _MOST_COLUMNS:
            raise ValueError(f"must hold from 1 to {_MOST_COLUMNS:,} numbers, not {space.width:,}")
        if (space.columns.low > space.columns.high).any():
            raise ValueError("low is above high")
        return space
