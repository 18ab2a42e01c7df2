"""What an algorithm is told about its problem."""

from typing import NamedTuple

from pgengine.spaces import Space


class Task(NamedTuple):
    environment: str | None
    observation_space: Space
    action_space: Space
    time_limit: int | None
    has_masks: bool = False
    """Whether the environment says, in `info["action_mask"]`, which actions are allowed."""
