"""An environment of which the engine knows only the spaces."""

from typing import Literal, Self

from pydantic import model_validator

from pgengine.task import Spaces, Task


class RemoteEnvironment(Spaces):
    """Played by simulators that connect to the job."""

    type: Literal["remote"] = "remote"
    has_masks: bool = False
    """Whether each observation comes with an `action_mask`."""

    @model_validator(mode="after")
    def _something_to_mask(self) -> Self:
        if self.has_masks and not self.action_space.columns.choices.any():
            raise ValueError("has_masks needs discrete actions")
        return self

    @property
    def task(self) -> Task:
        return Task(None, self.observation_space, self.action_space, None, self.has_masks, remote=True)
