"""Observations with the actions taken in them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pgengine import archive
from pgengine.datasets import layout
from pgengine.demonstrations import Demonstrations
from pgengine.errors import InvalidInput
from pgengine.policy_info import LogMark
from pgengine.spaces import Box, Rows, Space, leaves
from pgengine.state import prefixed, section
from pgengine.validation import Model

# A bound that went through float32, or through a few decimals, is still the bound.
_BOUND_TOLERANCE = 1e-6


class DatasetInfo(Model):
    rows: int
    observation_space: Space
    action_space: Space
    observation_columns: tuple[str, ...] = ()
    """The file's columns that make an observation, in order. Empty for a recording."""
    action_columns: tuple[str, ...] = ()
    extra_columns: tuple[str, ...] = ()
    """Those of reward, terminated, truncated, done and episode that are kept; a log has propensity, time and masks."""
    ignored_columns: tuple[str, ...] = ()
    """The file's other columns."""
    log: LogMark | None = None
    """The deployment's log that it was made from."""

    def require_log(self) -> LogMark:
        if self.log is None:
            raise InvalidInput.of("dataset", "has no propensities; make one from a deployment's log")
        return self.log


@dataclass(frozen=True, eq=False)
class Dataset:
    info: DatasetInfo
    observations: Rows
    """[row, number], in the environment's own units."""
    actions: Rows
    extras: dict[str, Rows]
    lines: NDArray[np.int64]
    """Where each row was in its file; for a recording, where it is in JSON Lines."""

    def fitted(self, observation_space: Space, action_space: Space) -> Self:
        """The same rows as values of these spaces. InvalidInput names the first line that is not."""
        return replace(
            self,
            info=self.info.model_copy(update={"observation_space": observation_space, "action_space": action_space}),
            observations=self._fit("observation", self.observations, self.info.observation_space, observation_space),
            actions=self._fit("action", self.actions, self.info.action_space, action_space),
        )

    def demonstrations(self, observation_space: Space, action_space: Space) -> Demonstrations:
        fitted = self.fitted(observation_space, action_space)
        observations, actions = fitted.observations, fitted.actions
        observations -= layout.starts(observation_space)
        actions -= layout.starts(action_space)
        return Demonstrations(observations, actions, (self.info.log,) if self.info.log else ())

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {"observations": self.observations, "actions": self.actions, "lines": self.lines}
        return archive.pack("dataset", self.info.model_dump(mode="json"), arrays | prefixed("extras", self.extras))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, arrays = archive.unpack("dataset", data)
        info, extras = DatasetInfo.model_validate(header), section("extras", arrays)
        ordered = {name: extras[name] for name in info.extra_columns}
        return cls(info, arrays["observations"], arrays["actions"], ordered, arrays["lines"])

    def _fit(self, role: str, given: Rows, ours: Space, space: Space) -> Rows:
        try:
            order = layout.line_up(ours, space)
        except ValueError as error:
            raise InvalidInput.of("", f"line {self.lines[0]}: the {role} {error}") from None
        values, (choices, low, high) = given.take(order, axis=1), space.columns
        low, high = low + layout.starts(space), high + layout.starts(space)
        for _, leaf, columns in leaves(space):
            if isinstance(leaf, Box):  # rounded as the environment would have
                with np.errstate(over="ignore"):
                    part = values[:, columns]
                    part[:] = part.astype(leaf.dtype) if leaf.dtype.startswith("float") else part.round()
        if role == "observation":  # environments themselves overstep these bounds
            low, high = np.where(choices, low, -np.inf), np.where(choices, high, np.inf)
        slack = _BOUND_TOLERANCE * (choices == 0)
        wrong = (values < low - slack * (1 + np.nan_to_num(abs(low)))) | ~np.isfinite(values)
        wrong |= values > high + slack * (1 + np.nan_to_num(abs(high)))
        wrong[:, choices > 0] |= values[:, choices > 0] % 1 != 0
        if wrong.any():
            row, column = divmod(int(wrong.argmax()), space.width)
            place = f"number {column + 1} of the {role}" if space.width > 1 else f"the {role}"
            allowed = f"a {'whole' if choices[column] else 'finite'} number from {low[column]:g} to {high[column]:g}"
            message = f"line {self.lines[row]}: {place} is {given[row, order[column]]:.10g}, but must be {allowed}"
            raise InvalidInput.of("", message)
        return values
