"""Observation and action spaces as JSON, and their values as flat rows of numbers.

A row has one column per scalar of a Box and one per discrete choice, which holds the choice's index from 0.
"""

import math
import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, model_validator

from pgengine.errors import InvalidInput
from pgengine.validation import Model, nearest

Rows = NDArray[np.float64]
_PLAIN_NUMBERS = {float, int, bool}
# A drawn action is float32 and a row float64, which hold whole numbers exactly this far.
_Count = Annotated[int, Field(ge=1, le=2**24)]
_Start = Annotated[int, Field(ge=-(2**52), le=2**52)]


class Columns(NamedTuple):
    """Per column: the number of choices (0 if continuous) and the bounds."""

    choices: NDArray[np.int64]
    low: Rows
    high: Rows


class _Space(Model):
    @cached_property
    def columns(self) -> Columns:
        raise NotImplementedError

    @cached_property
    def width(self) -> int:
        raise NotImplementedError

    def flatten(self, value: Any) -> Any:
        """A value that an environment gave, as something to assign to a row."""
        raise NotImplementedError

    def unflatten(self, row: Rows) -> Any:
        """A row as the value that an environment takes."""
        raise NotImplementedError

    def parse(self, values: list[Any], field: str) -> Rows:
        """Values that a user gave, checked, as rows."""
        raise NotImplementedError

    def dump(self, rows: Rows) -> list[Any]:
        """Rows as JSON values."""
        raise NotImplementedError


def _numbers(values: list[Any], shape: tuple[int, ...], field: str) -> Rows:
    if len(shape) == 1 and set(map(type, values)) == {list} and set(map(len, values)) == set(shape):
        with suppress(TypeError, ValueError, OverflowError):  # a quick way for the usual query; faults are named below
            flat = list(chain.from_iterable(values))
            if math.isfinite(sum(flat)):
                return np.array(flat, np.float64).reshape(len(values), *shape)
    # Left to pick a type, NumPy would give every entry the room of the longest string among them.
    try:
        array = np.array(values, None if isinstance(values[0], np.ndarray) else object)
    except ValueError:
        raise InvalidInput.of(field, f"expected {_shape(shape)}, got lists of uneven length") from None
    kinds = set(map(type, array.ravel().tolist())) if array.dtype == object else {array.dtype.type}
    if list in kinds:
        raise InvalidInput.of(field, f"expected {_shape(shape)}, got lists of uneven length")
    if array.shape[1:] != shape:
        raise InvalidInput.of(field, f"expected {_shape(shape)}, got {_shape(array.shape[1:])}")
    if not (kinds <= _PLAIN_NUMBERS or all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds)):
        raise InvalidInput.of(field, "expected numbers only")
    try:
        rows = array.astype(np.float64, copy=False).reshape(len(values), -1)
    except OverflowError:
        rows = np.array([[np.inf]])
    if np.count_nonzero(np.isfinite(rows)) < rows.size:
        raise InvalidInput.of(field, "expected finite numbers, got NaN or infinity")
    return rows


def _shape(shape: tuple[int, ...]) -> str:
    if len(shape) > 1:
        return f"nested lists of shape {list(shape)}"
    return f"a list of {shape[0]}" if shape else "a single number"


class Box(_Space):
    """An array of numbers."""

    type: Literal["box"] = "box"
    shape: tuple[NonNegativeInt, ...]
    dtype: Annotated[str, Field(pattern=r"^(float(16|32|64)|u?int(8|16|32|64)|bool)$")] = "float32"
    low: float | tuple[float | None, ...] | None = None
    """One bound for all entries, or one each in row-major order; null is no bound."""
    high: float | tuple[float | None, ...] | None = None

    @model_validator(mode="after")
    def _one_bound_each(self) -> Self:
        if any(isinstance(bound, tuple) and len(bound) != self.width for bound in (self.low, self.high)):
            raise ValueError("low and high need one number for each entry of the shape")
        return self

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def columns(self) -> Columns:
        low, high = (np.broadcast_to(np.array(bound, np.float64), self.width) for bound in (self.low, self.high))
        # None became NaN, which fmax and fmin pass over.
        return Columns(np.zeros(self.width, np.int64), np.fmax(low, -np.inf), np.fmin(high, np.inf))

    def flatten(self, value: Any) -> Any:
        return np.asarray(value).reshape(self.width)

    def unflatten(self, row: Rows) -> Any:
        return self._cast(row).reshape(self.shape)

    def parse(self, values: list[Any], field: str) -> Rows:
        rows = _numbers(values, self.shape, field)
        if self.dtype != "float32":
            return rows
        # Rounded as the environment would have, so that 0.1 in JSON is the 0.1 that the policy trained on.
        return rows.clip(-3.4e38, 3.4e38).astype(np.float32).astype(np.float64)

    def dump(self, rows: Rows) -> list[Any]:
        return list(self._cast(rows).reshape(len(rows), *self.shape).tolist())

    def _cast(self, rows: Rows) -> NDArray[Any]:
        return (rows if self.dtype.startswith("float") else rows.round()).astype(self.dtype)


class _Choices(_Space):
    """An array of whole numbers, each in a range of its own."""

    @cached_property
    def ranges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each entry's first value and its number of values."""
        raise NotImplementedError

    @cached_property
    def width(self) -> int:
        return math.prod(getattr(self, "shape", ()))

    @cached_property
    def columns(self) -> Columns:
        counts = self.ranges[1].ravel()
        return Columns(counts, np.zeros(len(counts)), counts.astype(np.float64) - 1)

    def flatten(self, value: Any) -> Any:
        return self.parse([value], "the environment's observation")[0]

    def unflatten(self, row: Rows) -> Any:
        start = self.ranges[0]
        return row.astype(np.int64).reshape(start.shape) + start

    def parse(self, values: list[Any], field: str) -> Rows:
        start, counts = self.ranges
        rows = _numbers(values, start.shape, field) - start.ravel()
        wrong = (rows < 0) | (rows >= counts.ravel()) | (rows != rows.round())
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            first, count = start.flat[column], counts.flat[column]
            message = f"expected a whole number from {first} to {first + count - 1}, got {rows[row, column] + first:g}"
            raise InvalidInput.of(field, message)
        return rows

    def dump(self, rows: Rows) -> list[Any]:
        start = self.ranges[0]
        return list((rows.astype(np.int64).reshape(len(rows), *start.shape) + start).tolist())


class Discrete(_Choices):
    """One of `start`, `start` + 1, … `start` + `n` − 1."""

    type: Literal["discrete"] = "discrete"
    n: _Count
    start: _Start = 0

    @cached_property
    def ranges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return np.array(self.start), np.array(self.n)

    def flatten(self, value: Any) -> Any:
        if isinstance(value, int | np.integer) and 0 <= (index := int(value) - self.start) < self.n:
            return index
        return super().flatten(value)

    def unflatten(self, row: Rows) -> Any:
        return int(row[0]) + self.start


class MultiDiscrete(_Choices):
    """An array of discrete values; `nvec` and `start` are in row-major order."""

    type: Literal["multi_discrete"] = "multi_discrete"
    shape: tuple[NonNegativeInt, ...]
    nvec: tuple[_Count, ...]
    start: tuple[_Start, ...]

    @model_validator(mode="before")
    @classmethod
    def _flat_and_from_zero(cls, value: object) -> object:
        if isinstance(value, dict) and isinstance(nvec := value.get("nvec"), list | tuple):
            return {"shape": [len(nvec)], "start": [0] * len(nvec)} | value
        return value

    @model_validator(mode="after")
    def _one_range_each(self) -> Self:
        if not len(self.nvec) == len(self.start) == self.width:
            raise ValueError("nvec and start need one number for each entry of the shape")
        return self

    @cached_property
    def ranges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return np.reshape(self.start, self.shape), np.reshape(self.nvec, self.shape)


class MultiBinary(_Choices):
    """An array of zeros and ones."""

    type: Literal["multi_binary"] = "multi_binary"
    shape: tuple[NonNegativeInt, ...]

    @cached_property
    def ranges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return np.zeros(self.shape, np.int64), np.full(self.shape, 2)

    def unflatten(self, row: Rows) -> Any:
        return super().unflatten(row).astype(np.int8)


class _Product(_Space):
    spaces: tuple["Space", ...] = Field(min_length=1)

    @cached_property
    def width(self) -> int:
        return sum(space.width for space in self.spaces)

    @cached_property
    def columns(self) -> Columns:
        return Columns(*map(np.concatenate, zip(*(space.columns for space in self.spaces), strict=True)))

    def flatten(self, value: Any) -> Any:
        parts = self._split(value, "the environment's observation")
        return np.hstack([space.flatten(part) for space, part in zip(self.spaces, parts, strict=True)])

    def unflatten(self, row: Rows) -> Any:
        return self._join([space.unflatten(part) for space, part in self.sections(row)])

    def parse(self, values: list[Any], field: str) -> Rows:
        parts = zip(*(self._split(value, field) for value in values), strict=True)
        named = zip(self._names(), self.spaces, parts, strict=True)
        return np.hstack([space.parse(list(part), f"{field}.{name}") for name, space, part in named])

    def dump(self, rows: Rows) -> list[Any]:
        parts = (space.dump(part) for space, part in self.sections(rows))
        return [self._join(list(value)) for value in zip(*parts, strict=True)]

    def sections(self, rows: Rows) -> list[tuple["Space", Rows]]:
        """Each of its spaces, with that one's columns of these rows."""
        edges = np.cumsum([space.width for space in self.spaces[:-1]], dtype=int)
        return list(zip(self.spaces, np.split(rows, edges, axis=-1), strict=True))

    def _names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def _split(self, value: Any, field: str) -> list[Any]:
        raise NotImplementedError

    def _join(self, parts: list[Any]) -> Any:
        raise NotImplementedError


class Tuple(_Product):
    """A list with one value from each space."""

    type: Literal["tuple"] = "tuple"

    def _names(self) -> tuple[str, ...]:
        return tuple(map(str, range(len(self.spaces))))

    def _split(self, value: Any, field: str) -> list[Any]:
        if not isinstance(value, list | tuple | np.ndarray) or len(value) != len(self.spaces):
            raise InvalidInput.of(field, f"expected a list of {len(self.spaces)}")
        return list(value)

    def _join(self, parts: list[Any]) -> Any:
        return tuple(parts)


class Dict(_Product):
    """An object with a value from each space under the matching key, in any order."""

    type: Literal["dict"] = "dict"
    keys: tuple[str, ...]

    @model_validator(mode="after")
    def _one_key_each(self) -> Self:
        if not len(self.keys) == len(set(self.keys)) == len(self.spaces):
            raise ValueError("each space needs a key of its own")
        return self

    def _names(self) -> tuple[str, ...]:
        return self.keys

    def _split(self, value: Any, field: str) -> list[Any]:
        if not isinstance(value, Mapping):
            raise InvalidInput.of(field, f"expected an object with the keys {', '.join(self.keys)}")
        for key in value:
            if key not in self.keys:
                raise InvalidInput.of(f"{field}.{key}", "unknown key", nearest(str(key), self.keys))
        for key in self.keys:
            if key not in value:
                raise InvalidInput.of(f"{field}.{key}", "missing key")
        return [value[key] for key in self.keys]

    def _join(self, parts: list[Any]) -> Any:
        return dict(zip(self.keys, parts, strict=True))


class Agents(Dict):
    """The same, with a key for each of several agents."""

    type: Literal["agents"] = "agents"  # type: ignore[assignment]


Space = Annotated[Box | Discrete | MultiDiscrete | MultiBinary | Tuple | Dict | Agents, Field(discriminator="type")]
Tuple.model_rebuild()
Dict.model_rebuild()
Agents.model_rebuild()


class Leaf(NamedTuple):
    keys: tuple[str, ...]
    """Those of the objects that it is inside."""
    space: Space
    columns: slice


def leaves(space: Space, keys: tuple[str, ...] = (), first: int = 0) -> Iterator[Leaf]:
    """Its arrays and single choices, in the order of their columns."""
    if not isinstance(space, Dict | Tuple):
        yield Leaf(keys, space, slice(first, first + space.width))
        return
    for index, part in enumerate(space.spaces):
        yield from leaves(part, (*keys, space.keys[index]) if isinstance(space, Dict) else keys, first)
        first += part.width
