"""One exchange with a simulator: its step in, finished transitions and the next actions out."""

import base64
import hmac
import struct
from typing import Any

import numpy as np
from pydantic import Field

from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix64
from pgengine.kernels.random import new_stream
from pgengine.layout import Layout
from pgengine.masks import mask_bias
from pgengine.policy import Policy
from pgengine.query import batch_size, observation_rows
from pgengine.remote import records
from pgengine.spaces import Box, MultiBinary
from pgengine.validation import Model

MAX_COPIES = 2**16
_LARGEST_REWARD = 1e15
_HEADER = struct.Struct("<qq")
_SEAL_BYTES = 8
_REWARD, _FLAG = Box(shape=(), dtype="float64"), MultiBinary(shape=())


class Step(Model):
    """With `observation`, each field is one value. With `observations`, each is a list, one entry for each copy."""

    observation: Any = None
    """Where the last action led; at the end of an episode, its last observation."""
    observations: list[Any] | None = Field(default=None, min_length=1, max_length=MAX_COPIES)
    state: str | None = None
    """From the last answer. Left out, this is a new simulator whose episodes all start."""
    reward: Any = None
    rewards: list[Any] | None = None
    terminated: Any = None
    """Whether the episode has come to its end; by default false."""
    truncated: Any = None
    """Whether it was cut short, as by a time limit; by default false."""
    action_mask: list[Any] | dict[str, Any] | None = None
    """As in a query; needed if the job's environment `has_masks`."""


class Exchange:
    """`number` counts a simulator's steps, so a retried one has the same. `simulator` is None until it is given one."""

    def __init__(self, step: Step, layout: Layout, gamma: float, secret: str) -> None:
        self._layout, self._secret, self.batch = layout, secret.encode(), batch_size(step) is not None
        rows = layout.begin(observation_rows(layout.space, step, layout.features))
        self.copies = len(rows)
        self.simulator: int | None
        self.simulator, self.number, last = self._open(step.state)
        acting, (rewards, terminated, truncated) = last["acting"], self._outcomes(step, last["acting"])
        ended = terminated | truncated
        rows[acting, layout.state] = layout.hand_on(last["observation"][acting], None)
        self._mask(step, rows, ended)

        last["total"] += rewards
        last["discounted"] += gamma ** last["length"] * rewards
        last["length"] += acting
        done = np.empty(self.copies, records.finished(layout))
        done["step"], done["source"] = last, (self.simulator or 0) * MAX_COPIES + np.arange(self.copies)
        done["reward"], done["next_observation"] = rewards, rows
        done["terminated"], done["truncated"] = terminated, truncated
        self.transitions = done[acting]

        last[ended] = np.zeros((), last.dtype)
        last["observation"], last["acting"] = rows, ~ended
        self._next = last

    def answer(self, policy: Policy, mode: int) -> dict[str, Any]:
        """The actions, null where an episode has just ended, and the state that the next step brings back."""
        rows, pi = self._next, policy.distribution
        outputs, _ = policy.outputs(policy.encoder.encode(np.ascontiguousarray(rows["observation"])))
        drawn = pi.sample(outputs, mode, new_stream(None))
        if not (np.isfinite(drawn.log_probs).all() and np.isfinite(drawn.actions).all()):
            raise InvalidInput.of("observation", "too large for this policy: its outputs overflow")
        rows["action"], rows["log_prob"] = drawn.actions, drawn.log_probs
        rows["checkpoint"] = policy.info.step * ((rows["length"] == 0) | (rows["checkpoint"] == policy.info.step))
        actions = policy.info.action_space.dump(pi.controls(drawn.actions))
        for copy in np.flatnonzero(~rows["acting"]).tolist():
            actions[copy] = None
        packed = _HEADER.pack(self.simulator, self.number + 1) + rows.tobytes()
        state = base64.b64encode(self._seal(packed) + packed).decode()
        return {"actions": actions, "state": state} if self.batch else {"action": actions[0], "state": state}

    def _seal(self, packed: bytes) -> bytes:
        """Under the job's own secret, because the learner's kernels trust the actions in a state to be in range."""
        return hmac.digest(self._secret, packed, "sha256")[:_SEAL_BYTES]

    def _open(self, state: str | None) -> tuple[int | None, int, records.Records]:
        dtype = records.begun(self._layout)
        if state is None:
            return None, 0, np.zeros(self.copies, dtype)
        try:
            data = base64.b64decode(state)
            seal, packed = data[:_SEAL_BYTES], data[_SEAL_BYTES:]
            simulator, number = _HEADER.unpack_from(packed)
            rows = np.frombuffer(packed, dtype, offset=_HEADER.size).copy()
            if not hmac.compare_digest(seal, self._seal(packed)):
                raise ValueError
        except (ValueError, struct.error):
            raise InvalidInput.of("state", "not a state that this job gave") from None
        if len(rows) != self.copies:
            raise InvalidInput.of("observations", f"expected {len(rows)}, as in this simulator's first step")
        return simulator, number, rows

    def _outcomes(self, step: Step, acting: Any) -> tuple[Any, Any, Any]:
        reward, other = ("rewards", "reward") if self.batch else ("reward", "rewards")
        if getattr(step, other) is not None:
            raise InvalidInput.of(other, f"goes with {'one observation' if self.batch else 'observations'}", reward)
        if getattr(step, reward) is None and acting.any():
            raise InvalidInput.of(reward, "required: the last action needs its reward, even if that is 0")
        columns = []
        for name, space in ((reward, _REWARD), ("terminated", _FLAG), ("truncated", _FLAG)):
            value = getattr(step, name)
            column = np.zeros(self.copies) if value is None else space.parse(self._each(name, value), name)[:, 0]
            if (early := np.flatnonzero((column != 0) & ~acting)).size:
                place = f"{name}.{early[0]}" if self.batch else name
                cause = "its episode starts here" if step.state else "there is no state, so its episode starts here"
                raise InvalidInput.of(place, f"must be 0 or false: {cause}, and has had no action")
            columns.append(column)
        if abs(columns[0]).max() > _LARGEST_REWARD:
            raise InvalidInput.of(reward, f"must be within ±{_LARGEST_REWARD:g}")
        return columns[0], columns[1] > 0, columns[2] > 0

    def _mask(self, step: Step, rows: Matrix64, ended: Any) -> None:
        layout = self._layout
        if not layout.masked:
            if step.action_mask is not None:
                raise InvalidInput.of("action_mask", "this job takes none; submit its environment with has_masks")
            return
        if ended.all():
            return
        given = [None] * self.copies if step.action_mask is None else self._each("action_mask", step.action_mask)
        going_on = np.flatnonzero(~ended).tolist()
        for copy in (copy for copy in going_on if given[copy] is None):
            place = f"action_mask.{copy}" if self.batch and step.action_mask else "action_mask"
            raise InvalidInput.of(place, "required: this job's environment has masks")
        try:
            rows[going_on, -layout.masks :] = mask_bias(layout.actions, [given[n] for n in going_on], "action_mask")
        except InvalidInput:  # the slow way, to name the copy
            for copy in going_on if self.batch else ():
                mask_bias(layout.actions, [given[copy]], f"action_mask.{copy}")
            raise

    def _each(self, name: str, value: Any) -> list[Any]:
        if not self.batch:
            return [value]
        if not isinstance(value, list) or len(value) != self.copies:
            raise InvalidInput.of(name, f"expected a list of {self.copies}, one for each observation")
        return value
