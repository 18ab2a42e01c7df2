"""A multilayer perceptron: forward, backward and Jacobian-vector product.

Hidden weights are stored [inputs, outputs] and the head's [outputs, inputs]: the long side of each is contiguous.
"""

from typing import NamedTuple

import numpy as np

from pgengine.kernels.compile import IntMatrix, Ints, Matrix, Vector, View, concurrent_kernel, subroutine, view
from pgengine.kernels.sharing import matmul, matmul_transposed
from pgengine.kernels.simd import ADD, ADD_TANH, STORE, TIMES_RELU_SLOPE, TIMES_TANH_SLOPE, strided

# Rows that go through all layers together, so that their activations stay in the cache.
BLOCK = 256


class Dense(NamedTuple):
    parameters: Vector
    layers: IntMatrix
    """Per layer: inputs, outputs, where its weights and biases (−1 for none) start, and the hidden units before it."""
    activation: int
    constants: int
    """Where the learned constants start that follow the head's outputs, if the outputs have room for any."""
    scratch: Vector
    """Two blocks as wide as the widest hidden layer, then room for the largest weight matrix."""
    block_size: int
    desks: int
    """The address at which other threads offer to share its products."""


@view
def _weights(net: Dense, flat: Vector, layer: int) -> View:
    head = int(layer == len(net.layers) - 1)
    rows, columns = net.layers[layer, head], net.layers[layer, 1 - head]
    return strided(flat, net.layers[layer, 2], rows, columns, columns)


@view
def _biases(net: Dense, flat: Vector, layer: int, rows: int) -> View:
    return strided(flat, max(net.layers[layer, 3], 0), rows, net.layers[layer, 1], 0)


@view
def _temporary(net: Dense, layer: int, rows: int) -> View:
    """Room for one block of a hidden layer. Neighbouring layers never share it."""
    return strided(net.scratch, layer % 2 * net.block_size, rows, net.layers[layer, 1], net.layers[layer, 1])


@view
def _kept(net: Dense, kept: Vector, layer: int, batch: int, start: int, rows: int) -> View:
    width = net.layers[layer, 1]
    return strided(kept, batch * net.layers[layer, 4] + start * width, rows, width, width)


@view
def _spare(net: Dense) -> Vector:
    return net.scratch[2 * net.block_size :]


@subroutine
def _slope(net: Dense) -> int:
    return TIMES_TANH_SLOPE if net.activation == ADD_TANH else TIMES_RELU_SLOPE


@subroutine
def _head(net: Dense, flat: Vector, x: View, outputs: View) -> None:
    head = len(net.layers) - 1
    width = net.layers[head, 1]
    how, biases = ADD if net.layers[head, 3] >= 0 else STORE, _biases(net, flat, head, len(x))
    matmul_transposed(net.desks, x, _weights(net, flat, head), outputs[:, :width], how, biases, _spare(net))
    for j in range(width, outputs.shape[1]):
        for i in range(len(x)):
            outputs[i, j] = flat[net.constants + j - width]


@concurrent_kernel
def forward(net: Dense, inputs: View, kept: Vector, outputs: Matrix) -> None:
    """Unless `kept` is empty, the hidden activations go into it, for the functions below."""
    for start in range(0, len(inputs), BLOCK):
        x = inputs[start : start + BLOCK]
        rows = len(x)
        for layer in range(len(net.layers) - 1):
            h = _kept(net, kept, layer, len(inputs), start, rows) if len(kept) else _temporary(net, layer, rows)
            weights, biases = _weights(net, net.parameters, layer), _biases(net, net.parameters, layer, rows)
            matmul(net.desks, x, weights, h, net.activation, biases)
            x = h
        _head(net, net.parameters, x, outputs[start : start + rows])


@subroutine
def _down(net: Dense, layer: int, d: View, x: View, d_x: View) -> None:
    """From the gradient at a layer's outputs to that at the outputs of the one below, before their activation `x`."""
    weights = _weights(net, net.parameters, layer)
    if layer == len(net.layers) - 1:
        matmul(net.desks, d, weights, d_x, _slope(net), x)
    else:
        matmul_transposed(net.desks, d, weights, d_x, _slope(net), x, _spare(net))


@concurrent_kernel
def backward(net: Dense, inputs: View, kept: Vector, d_outputs: Matrix, ones: Matrix, gradient: Vector) -> None:
    """The gradient of Σ d_outputs·outputs in the parameters. `ones` is a row of BLOCK ones."""
    head = len(net.layers) - 1
    for start in range(0, len(inputs), BLOCK):
        rows = min(BLOCK, len(inputs) - start)
        how = ADD if start else STORE
        d = d_outputs[start : start + rows, : net.layers[head, 1]]
        if d.shape[1] < d_outputs.shape[1]:
            d_constants = d_outputs[start : start + rows, d.shape[1] :]
            sums = strided(gradient, net.constants, 1, d_constants.shape[1], 0)
            matmul(net.desks, ones[:, :rows], d_constants, sums, how, sums)
        for layer in range(head, -1, -1):
            x = _kept(net, kept, layer - 1, len(inputs), start, rows) if layer else inputs[start : start + rows]
            d_weights, d_biases = _weights(net, gradient, layer), _biases(net, gradient, layer, 1)
            left, right = (d, x) if layer == head else (x, d)
            matmul(net.desks, left.T, right, d_weights, how, d_weights)
            if net.layers[layer, 3] >= 0:
                matmul(net.desks, ones[:, :rows], d, d_biases, how, d_biases)
            if layer:
                d_x = _temporary(net, layer - 1, rows)
                _down(net, layer, d, x, d_x)
                d = d_x


@subroutine
def _gather(d_outputs: Matrix, rows: Ints, work: Matrix) -> int:
    """Lists the rows that are not all 0, and copies them to the first columns of `work`."""
    count = 0
    for i in range(len(d_outputs)):
        rows[count], live = i, False
        for j in range(d_outputs.shape[1]):
            work[count, j], live = d_outputs[i, j], live or d_outputs[i, j] != 0
        count += live
    return count


@concurrent_kernel
def input_gradient(net: Dense, kept: Vector, d_outputs: Matrix, rows: Ints, work: Matrix, d_inputs: Matrix) -> None:
    """The same in the last columns of the inputs, into zeros. `work` is as wide as the two together.

    Rows with no gradient are skipped: of two critics, each is the lower for only half of a batch.
    """
    head, batch, live = len(net.layers) - 1, len(d_outputs), _gather(d_outputs, rows, work)
    for start in range(0, live, BLOCK):
        count = min(BLOCK, live - start)
        d = work[start : start + count, : net.layers[head, 1]]
        for layer in range(head, 0, -1):
            d_x, width = _temporary(net, layer - 1, count), net.layers[layer, 0]
            for i in range(count):  # each activation waits where its gradient will go
                source = kept[batch * net.layers[layer - 1, 4] + rows[start + i] * width :]
                target = net.scratch[(layer - 1) % 2 * net.block_size + i * width :]
                for j in range(width):
                    target[j] = source[j]
            _down(net, layer, d, d_x, d_x)
            d = d_x
        weights, d_x = _weights(net, net.parameters, 0), work[start : start + count, d_outputs.shape[1] :]
        skipped = net.layers[0, 0] - d_x.shape[1]
        if head:
            matmul_transposed(net.desks, d, weights[skipped:], d_x, STORE, d_x, _spare(net))
        else:
            matmul(net.desks, d, weights[:, skipped:], d_x, STORE, d_x)
        for i in range(count):
            for j in range(d_x.shape[1]):
                d_inputs[rows[start + i], j] = d_x[i, j]


@concurrent_kernel
def regress(
    net: Dense, inputs: View, kept: Vector, targets: Vector, scale: float, ones: Matrix, gradient: Vector, work: Matrix
) -> None:
    """For a network with one output: the gradient of −scale·Σ (target − output)² / 2.

    `work` is one column, twice as long as the inputs; the errors are left in its first half.
    """
    errors, d_outputs = work[: len(inputs)], work[len(inputs) :]
    forward(net, inputs, kept, errors)
    for i in range(len(inputs)):
        errors[i, 0] = targets[i] - errors[i, 0]
        d_outputs[i, 0] = scale * errors[i, 0]
    backward(net, inputs, kept, d_outputs, ones, gradient)


@subroutine
def _times_slope(net: Dense, t: Vector, h: Vector, size: int) -> None:
    zero, one = np.float32(0), np.float32(1)
    for i in range(size):
        t[i] *= one - h[i] * h[i] if net.activation == ADD_TANH else one if h[i] > 0 else zero


@concurrent_kernel
def jvp(net: Dense, inputs: View, kept: Vector, direction: Vector, tangent: Matrix) -> None:
    """How the outputs change as the parameters move along `direction`."""
    head = len(net.layers) - 1
    for start in range(0, len(inputs), BLOCK):
        x = inputs[start : start + BLOCK]
        rows = len(x)
        for layer in range(head):
            t = _temporary(net, layer, rows)
            matmul(net.desks, x, _weights(net, direction, layer), t, ADD, _biases(net, direction, layer, rows))
            if layer:
                matmul(net.desks, _temporary(net, layer - 1, rows), _weights(net, net.parameters, layer), t, ADD, t)
            x = _kept(net, kept, layer, len(inputs), start, rows)
            offset = len(inputs) * net.layers[layer, 4] + start * t.shape[1]
            _times_slope(net, net.scratch[layer % 2 * net.block_size :], kept[offset:], t.size)
        _head(net, direction, x, tangent[start : start + rows])
        if head:
            out = tangent[start : start + rows, : net.layers[head, 1]]
            weights, spare = _weights(net, net.parameters, head), _spare(net)
            matmul_transposed(net.desks, _temporary(net, head - 1, rows), weights, out, ADD, out, spare)
