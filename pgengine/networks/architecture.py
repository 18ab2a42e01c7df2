"""The shape of a network, and where each of its named weights lies in a flat array."""

import itertools
import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from pgengine.state import State, prefixed
from pgengine.validation import Model

Activation = Literal["tanh", "relu"]
Cell = Literal["gru", "lstm"]
CACHE_LINE = 16  # in float32


class Slot(NamedTuple):
    start: int
    shape: tuple[int, ...]
    transposed: bool


class _Flat(Model):
    @abstractmethod
    def _shapes(self) -> dict[str, tuple[tuple[int, ...], bool]]:
        """Each weight's shape, as torch has it, and whether it is stored transposed."""

    @cached_property
    def slots(self) -> dict[str, Slot]:
        slots, start = {}, 0
        for name, (shape, transposed) in self._shapes().items():
            slots[name] = Slot(start, shape, transposed)
            start += _padded(math.prod(shape))
        return slots

    @cached_property
    def size(self) -> int:
        """The flat array's length, padding included."""
        return sum(_padded(math.prod(slot.shape)) for slot in self.slots.values())

    def views(self, flat: Any) -> dict[str, Any]:
        """The named weights, sharing memory with a flat NumPy array or torch tensor."""
        views = {}
        for name, (start, shape, transposed) in self.slots.items():
            part = flat[start : start + math.prod(shape)]
            views[name] = part.reshape(shape[::-1]).T if transposed else part.reshape(shape)
        return views

    def places(self, constants: bool = True) -> NDArray[np.int64]:
        """Where each parameter lies in the flat array, in the order of the named weights."""
        views = self.views(np.arange(self.size))
        return np.concatenate([view.ravel() for name, view in views.items() if constants or name != "constants"])


class Image(Model):
    """Where an image lies in a frame's features."""

    start: NonNegativeInt
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]

    @property
    def channels_first(self) -> bool:
        return self.shape[0] < self.shape[2]

    @property
    def sides(self) -> tuple[int, ...]:
        return self.shape[1:] if self.channels_first else self.shape[:2]

    @property
    def convolutions(self) -> list[tuple[int, int, int, int]]:
        """Channels, kernel, stride and padding: those of Mnih et al. (2015), or lighter where they would not fit."""
        return (
            [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)] if min(self.sides) >= 36 else [(16, 3, 1, 1), (32, 3, 2, 1)]
        )

    @property
    def outputs(self) -> int:
        sides = self.sides
        for _, kernel, stride, padding in self.convolutions:
            sides = tuple((side + 2 * padding - kernel) // stride + 1 for side in sides)
        return self.convolutions[-1][0] * math.prod(sides)


class Recurrence(Model):
    cell: Cell
    size: PositiveInt

    @property
    def memory(self) -> int:
        return self.size * (2 if self.cell == "lstm" else 1)


class Architecture(_Flat):
    """Convolutions over any images, then any recurrent cell, then dense layers.

    It reads the first `inputs` columns of a row, and if it is recurrent, the memory and the tag that follow them.
    """

    inputs: PositiveInt
    hidden: tuple[PositiveInt, ...]
    outputs: PositiveInt
    activation: Activation
    constants: NonNegativeInt = 0
    """Further outputs that are learned but do not depend on the input, such as log standard deviations."""
    bias: bool = True
    """Whether the last layer has biases. Without them or hidden layers, and on one-hot inputs, it is a table."""
    images: tuple[Image, ...] = ()
    frames: PositiveInt = 1
    """How many frames the inputs start with. An image's frames become its channels."""
    frame_features: NonNegativeInt = 0
    recurrence: Recurrence | None = None
    borrows: bool = Field(default=False, exclude=True)
    """For a critic: whether its inputs are the rows as the actor's convolutions leave them."""

    @property
    def dense(self) -> bool:
        """Whether the kernels can run it."""
        return not (self.images or self.recurrence)

    @property
    def extracted(self) -> int:
        """The width after the convolutions."""
        return self.inputs + sum(image.outputs - self.frames * math.prod(image.shape) for image in self.images)

    @cached_property
    def widths(self) -> list[tuple[int, int]]:
        """Each dense layer's inputs and outputs."""
        first = self.recurrence.size if self.recurrence else self.extracted
        return list(itertools.pairwise((first, *self.hidden, self.outputs)))

    def _shapes(self) -> dict[str, tuple[tuple[int, ...], bool]]:
        weights: dict[str, tuple[int, ...]] = {}
        for number, image in enumerate(self.images):
            channels = self.frames * math.prod(image.shape) // math.prod(image.sides)
            for layer, (following, kernel, _, _) in enumerate(image.convolutions):
                weights[f"image{number}.{layer}"], channels = (following, channels, kernel, kernel), following
        if self.recurrence:
            gates = self.recurrence.size * (4 if self.recurrence.cell == "lstm" else 3)
            weights |= {"cell.input": (gates, self.extracted), "cell.memory": (gates, self.recurrence.size)}
        weights |= {str(layer): (outputs, inputs) for layer, (inputs, outputs) in enumerate(self.widths)}
        shapes, head = {}, str(len(self.hidden))
        for name, shape in weights.items():
            shapes[f"{name}.weight"] = shape, name.isdigit() and name != head  # the kernels want hidden ones so
            if self.bias or name != head:
                shapes[f"{name}.bias"] = shape[:1], False
        return shapes | ({"constants": ((self.constants,), False)} if self.constants else {})

    def initial_weights(self, rng: np.random.Generator, head_gain: float | None) -> State:
        """Orthogonal (Saxe et al., 2014) with `head_gain` on the last layer; if that is None, torch's default.

        A table starts at 0.
        """
        weights: State = {name: np.zeros(slot.shape) for name, slot in self.slots.items()}
        for layer in [name.removesuffix(".weight") for name in weights if name.endswith(".weight") and self.bias]:
            weight, bias = weights[f"{layer}.weight"], weights[f"{layer}.bias"]
            outputs, inputs = len(weight), weight[0].size
            if head_gain is None:
                weight[...], bias[...] = (rng.uniform(-1, 1, part.shape) / inputs**0.5 for part in (weight, bias))
            else:
                gain = head_gain if layer == str(len(self.hidden)) else 1 if "cell" in layer else math.sqrt(2)
                q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
                q *= np.sign(r.diagonal()) * gain
                weight[...] = (q if outputs >= inputs else q.T).reshape(weight.shape)
        return weights


class Team(_Flat):
    """One dense actor for each agent, which sees only that agent's part of the inputs."""

    members: tuple[Architecture, ...] = Field(min_length=1)

    @property
    def dense(self) -> bool:
        return all(member.dense for member in self.members)

    def _shapes(self) -> dict[str, tuple[tuple[int, ...], bool]]:
        return {f"{n}.{name}": each for n, member in enumerate(self.members) for name, each in member._shapes().items()}

    def initial_weights(self, rng: np.random.Generator, head_gain: float | None) -> State:
        parts = (prefixed(str(n), member.initial_weights(rng, head_gain)) for n, member in enumerate(self.members))
        return {name: array for part in parts for name, array in part.items()}


def parts(network: Architecture | Team) -> tuple[Architecture, ...]:
    return network.members if isinstance(network, Team) else (network,)


def _padded(size: int) -> int:
    return size + -size % CACHE_LINE
