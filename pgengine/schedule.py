"""Hyperparameters that change during training."""

from typing import Annotated, Literal

from pydantic import Discriminator, Tag

from pgengine.validation import Model, Steps, real

_Value = Annotated[float, real(ge=0, le=1e12)]


class Linear(Model):
    """Moves evenly from `start` to `end` over `steps` steps, then stays at `end`."""

    type: Literal["linear"] = "linear"
    start: _Value
    end: _Value
    steps: Steps | None = None
    """By default the job's `total_steps` at submission; resuming with more steps does not stretch it."""


Schedule = Annotated[
    Annotated[_Value, Tag("<constant>")] | Annotated[Linear, Tag("<linear>")],
    Discriminator(lambda value: "<linear>" if isinstance(value, dict | Linear) else "<constant>"),
]


def value_at(schedule: float | Linear, step: int) -> float:
    if not isinstance(schedule, Linear):
        return schedule
    if schedule.steps is None or step >= schedule.steps:
        return schedule.end
    return schedule.start + (schedule.end - schedule.start) * step / schedule.steps
