"""Dense networks on the CPU, through the compiled kernels."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from pgengine.crew import DESKS, each
from pgengine.kernels import dense, optimizers
from pgengine.kernels.compile import Matrix, Vector, View, unchecked
from pgengine.kernels.simd import ADD_RELU, ADD_TANH
from pgengine.networks.architecture import CACHE_LINE, Architecture
from pgengine.networks.interface import BackendName

_NO_VECTOR, _NO_MATRIX = np.empty(0, np.float32), np.empty((0, 0), np.float32)
_forward, _backward = unchecked(dense.forward), unchecked(dense.backward)
_regress, _input_gradient = unchecked(dense.regress), unchecked(dense.input_gradient)
_FLOAT32 = np.dtype(np.float32)
_LONG = 2**17
_ONES = np.ones((1, dense.BLOCK), np.float32)


def aligned_zeros(size: int) -> Vector:
    """Starting on a cache line, so that no vector load straddles two."""
    room = np.zeros(size + CACHE_LINE, np.float32)
    return room[-room.ctypes.data // 4 % CACHE_LINE :][:size]


class KernelNetwork:
    def __init__(self, architecture: Architecture, parameters: Vector, gradient: Vector) -> None:
        start = {name: slot.start for name, slot in architecture.slots.items()}
        layers = [
            (*widths, start[f"{layer}.weight"], start.get(f"{layer}.bias", -1), sum(architecture.hidden[:layer]))
            for layer, widths in enumerate(architecture.widths)
        ]
        block_size = dense.BLOCK * max(architecture.hidden, default=0)
        scratch = aligned_zeros(2 * block_size + max(inputs * outputs for inputs, outputs in architecture.widths))
        activation = ADD_TANH if architecture.activation == "tanh" else ADD_RELU
        self.dense = dense.Dense(
            parameters, np.array(layers), activation, start.get("constants", 0), scratch, block_size, DESKS
        )
        self._gradient = gradient
        self._inputs_width, self._outputs_width = architecture.inputs, architecture.outputs + architecture.constants
        self._hidden_units = sum(architecture.hidden)
        self._inputs: View = _NO_MATRIX
        self._kept = _NO_VECTOR
        self._scratch_lock = threading.Lock()  # a served policy may be asked from several threads

    def predict(self, inputs: View) -> Matrix:
        outputs = np.empty((len(inputs), self._outputs_width), _FLOAT32)
        with self._scratch_lock:
            _forward(self.dense, self._own(inputs), _NO_VECTOR, outputs)
        return outputs

    def forward(self, inputs: View) -> Matrix:
        outputs = np.empty((self._keep(inputs), self._outputs_width), _FLOAT32)
        _forward(self.dense, self._inputs, self._kept, outputs)
        return outputs

    def regress(self, inputs: View, targets: Vector, coefficient: float) -> Vector:
        rows = self._keep(inputs)
        if (
            targets.shape != (rows,)
            or targets.dtype != _FLOAT32
            or not targets.flags.c_contiguous
            or self._outputs_width > 1
        ):
            raise ValueError(f"expected one output, and {rows} contiguous float32 targets")
        work = np.empty((2 * rows, 1), _FLOAT32)
        _regress(self.dense, self._inputs, self._kept, targets, 2 * coefficient / rows, _ONES, self._gradient, work)
        return work[:rows, 0]

    def backward(self, d_outputs: Matrix) -> None:
        self._check(d_outputs)
        _backward(self.dense, self._inputs, self._kept, d_outputs, _ONES, self._gradient)

    def input_gradient(self, d_outputs: Matrix, columns: int) -> Matrix:
        self._check(d_outputs)
        rows, width = len(d_outputs), min(columns, self._inputs_width)
        work, d_inputs = np.empty((rows, self._outputs_width + width), _FLOAT32), np.zeros((rows, width), _FLOAT32)
        _input_gradient(self.dense, self._kept, d_outputs, np.empty(rows, np.int64), work, d_inputs)
        return d_inputs

    def jvp(self, direction: Vector) -> Matrix:
        tangent = np.empty((len(self._inputs), self._outputs_width), np.float32)
        dense.jvp(self.dense, self._inputs, self._kept, direction.reshape(self._gradient.shape), tangent)
        return tangent

    def _own(self, inputs: View) -> View:
        _, width = inputs.shape
        if width < self._inputs_width or inputs.dtype != _FLOAT32 or (inputs.strides[1] != 4 and width > 1):
            raise ValueError(f"expected contiguous float32 rows of {self._inputs_width} inputs, got {inputs.shape}")
        return inputs if width == self._inputs_width else inputs[:, : self._inputs_width]

    def _keep(self, inputs: View) -> int:
        rows, self._inputs = len(inputs), self._own(inputs)
        if len(self._kept) < rows * self._hidden_units:
            self._kept = aligned_zeros(rows * self._hidden_units)
        return rows

    def _check(self, d_outputs: Matrix) -> None:
        shape = len(self._inputs), self._outputs_width
        if d_outputs.shape != shape or d_outputs.dtype != _FLOAT32 or not d_outputs.flags.c_contiguous:
            raise ValueError(f"d_outputs must be contiguous float32 of shape {shape}, as the last outputs were")


def _by_halves(kernel: Callable[..., Any], join: Callable[..., Any] = lambda *_: None) -> Any:
    """Of a long flat array, each half is one of a pair of networks, and is best left to the core that ran it."""

    def run(*arguments: Any) -> Any:
        if len(arguments[0]) < _LONG:
            return kernel(*arguments)
        middle = len(arguments[0]) // (2 * CACHE_LINE) * CACHE_LINE
        halves = [
            [argument[half] if isinstance(argument, np.ndarray) else argument for argument in arguments]
            for half in (slice(middle), slice(middle, None))
        ]
        return join(*each(lambda half: kernel(*half), halves))

    return staticmethod(run)


class KernelBackend:
    name: BackendName = "kernels"
    network = KernelNetwork
    zeros = staticmethod(aligned_zeros)
    norm = _by_halves(optimizers.norm, math.hypot)
    blend, sgd = _by_halves(optimizers.blend), _by_halves(optimizers.sgd)
    rmsprop, adam = _by_halves(optimizers.rmsprop), _by_halves(optimizers.adam)

    def read(self, flat: Vector) -> Vector:
        return flat.copy()

    def write(self, flat: Vector, values: Vector) -> None:
        flat[:] = values
