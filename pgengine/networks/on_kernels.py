"""Dense networks on the CPU, through the compiled kernels."""

import numpy as np

from pgengine.kernels import dense, optimizers
from pgengine.kernels.compile import Matrix, Vector, View
from pgengine.kernels.simd import ADD_RELU, ADD_TANH
from pgengine.networks.interface import BackendName
from pgengine.networks.mlp import CACHE_LINE, Mlp

_NO_VECTOR, _NO_MATRIX = np.empty(0, np.float32), np.empty((0, 0), np.float32)
_ONES = np.ones((1, dense.BLOCK), np.float32)


def aligned_zeros(size: int) -> Vector:
    """Starting on a cache line, so that no vector load straddles two."""
    room = np.zeros(size + CACHE_LINE, np.float32)
    return room[-room.ctypes.data // 4 % CACHE_LINE :][:size]


class KernelNetwork:
    def __init__(self, mlp: Mlp, parameters: Vector, gradient: Vector) -> None:
        start = {name: slot.start for name, slot in mlp.slots.items()}
        layers = [
            (*widths, start[f"{layer}.weight"], start.get(f"{layer}.bias", -1), sum(mlp.hidden[:layer]))
            for layer, widths in enumerate(mlp.widths)
        ]
        block_size = dense.BLOCK * max(mlp.hidden, default=0)
        scratch = aligned_zeros(2 * block_size + max(inputs * outputs for inputs, outputs in mlp.widths))
        activation = ADD_TANH if mlp.activation == "tanh" else ADD_RELU
        self.dense = dense.Dense(
            parameters, np.array(layers), activation, start.get("constants", 0), scratch, block_size
        )
        self._gradient = gradient
        self._inputs_width, self._outputs_width = mlp.inputs, mlp.outputs + mlp.constants
        self._hidden_units = sum(mlp.hidden)
        self._inputs: View = _NO_MATRIX
        self._kept = _NO_VECTOR

    def predict(self, inputs: View) -> Matrix:
        return self._run(inputs, _NO_VECTOR)

    def forward(self, inputs: View) -> Matrix:
        if len(self._kept) < len(inputs) * self._hidden_units:
            self._kept = aligned_zeros(len(inputs) * self._hidden_units)
        self._inputs = inputs
        return self._run(inputs, self._kept)

    def backward(self, d_outputs: Matrix) -> None:
        self._check(d_outputs)
        dense.backward(self.dense, self._inputs, self._kept, d_outputs, _ONES, self._gradient, _NO_MATRIX)

    def input_gradient(self, d_outputs: Matrix, columns: int) -> Matrix:
        self._check(d_outputs)
        d_inputs = np.empty((len(d_outputs), min(columns, self._inputs_width)), np.float32)
        dense.backward(self.dense, self._inputs, self._kept, d_outputs, _ONES, _NO_VECTOR, d_inputs)
        return d_inputs

    def jvp(self, direction: Vector) -> Matrix:
        tangent = np.empty((len(self._inputs), self._outputs_width), np.float32)
        dense.jvp(self.dense, self._inputs, self._kept, direction.reshape(self._gradient.shape), tangent)
        return tangent

    def _run(self, inputs: View, kept: Vector) -> Matrix:
        if inputs.shape[1] != self._inputs_width or (inputs.strides[1] != 4 and self._inputs_width > 1):
            raise ValueError(f"expected contiguous rows of {self._inputs_width} inputs, got shape {inputs.shape}")
        outputs = np.empty((len(inputs), self._outputs_width), np.float32)
        dense.forward(self.dense, inputs, kept, outputs)
        return outputs

    def _check(self, d_outputs: Matrix) -> None:
        if d_outputs.shape != (len(self._inputs), self._outputs_width):
            raise ValueError(f"d_outputs has shape {d_outputs.shape}, which is not that of the last outputs")


class KernelBackend:
    name: BackendName = "kernels"
    network = KernelNetwork
    zeros = staticmethod(aligned_zeros)
    norm = staticmethod(optimizers.norm)
    blend = staticmethod(optimizers.blend)
    sgd = staticmethod(optimizers.sgd)
    rmsprop = staticmethod(optimizers.rmsprop)
    adam = staticmethod(optimizers.adam)

    def read(self, flat: Vector) -> Vector:
        return flat.copy()

    def write(self, flat: Vector, values: Vector) -> None:
        flat[:] = values
