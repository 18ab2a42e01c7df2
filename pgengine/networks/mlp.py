"""The shape of a multilayer perceptron, and where each of its named weights lies in a flat array."""

import itertools
import math
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt

from pgengine.state import State
from pgengine.validation import Model

Activation = Literal["tanh", "relu"]
CACHE_LINE = 16  # in float32


class Slot(NamedTuple):
    start: int
    shape: tuple[int, ...]
    transposed: bool


class Mlp(Model):
    inputs: PositiveInt
    hidden: tuple[PositiveInt, ...]
    outputs: PositiveInt
    activation: Activation
    constants: NonNegativeInt = 0
    """Further outputs that are learned but do not depend on the input, such as log standard deviations."""
    bias: bool = True
    """Whether the last layer has biases. Without them or hidden layers, and on one-hot inputs, it is a table."""

    @cached_property
    def widths(self) -> list[tuple[int, int]]:
        """Each layer's inputs and outputs."""
        return list(itertools.pairwise((self.inputs, *self.hidden, self.outputs)))

    @cached_property
    def slots(self) -> dict[str, Slot]:
        """Weights are [outputs, inputs], as in torch; the kernels want hidden ones stored transposed."""
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (inputs, outputs) in enumerate(self.widths):
            shapes |= {f"{layer}.weight": (outputs, inputs), f"{layer}.bias": (outputs,)}
        if not self.bias:
            del shapes[f"{len(self.hidden)}.bias"]
        if self.constants:
            shapes["constants"] = (self.constants,)
        slots, start = {}, 0
        for name, shape in shapes.items():
            slots[name] = Slot(start, shape, len(shape) == 2 and name != f"{len(self.hidden)}.weight")
            start += _padded(math.prod(shape))
        return slots

    @cached_property
    def size(self) -> int:
        """The flat array's length, padding included."""
        return sum(_padded(math.prod(slot.shape)) for slot in self.slots.values())

    def views(self, flat: Any) -> dict[str, Any]:
        """The named weights, sharing memory with a flat NumPy array or torch tensor."""
        parts = {
            name: (flat[slot.start : slot.start + math.prod(slot.shape)], slot) for name, slot in self.slots.items()
        }
        return {
            name: part.reshape(slot.shape[::-1]).T if slot.transposed else part.reshape(slot.shape)
            for name, (part, slot) in parts.items()
        }

    def places(self, constants: bool = True) -> NDArray[np.int64]:
        """Where each parameter lies in the flat array, in the order of the named weights."""
        views = self.views(np.arange(self.size))
        return np.concatenate([view.ravel() for name, view in views.items() if constants or name != "constants"])

    def initial_weights(self, rng: np.random.Generator, head_gain: float | None) -> State:
        """Orthogonal (Saxe et al., 2014) with `head_gain` on the last layer; if that is None, torch's default.

        A table starts at 0.
        """
        weights: State = {name: np.zeros(slot.shape) for name, slot in self.slots.items()}
        for layer, (inputs, outputs) in enumerate(self.widths if self.bias else ()):
            if head_gain is None:
                bound = inputs**-0.5
                weight, bias = rng.uniform(-bound, bound, (outputs, inputs)), rng.uniform(-bound, bound, outputs)
            else:
                q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
                q *= np.sign(r.diagonal()) * (head_gain if layer == len(self.hidden) else math.sqrt(2))
                weight, bias = q if outputs >= inputs else q.T, np.zeros(outputs)
            weights |= {f"{layer}.weight": weight, f"{layer}.bias": bias}
        return weights


def _padded(size: int) -> int:
    return size + -size % CACHE_LINE
