"""One-pass updates of flat parameters. All of them ascend, and match torch.optim with `maximize=True`."""

import math

import numpy as np

from pgengine.kernels.compile import Vector, concurrent_kernel, subroutine, summing_kernel


@subroutine
def _flushed(x: np.float32) -> np.float32:
    # An idle unit's moments decay into denormal numbers, on which CPUs are up to a hundred times slower.
    return np.float32(0) if abs(x) < np.float32(1e-35) else x


@summing_kernel
def norm(flat: Vector) -> float:
    total = np.float32(0)
    for i in range(len(flat)):
        total += flat[i] * flat[i]
    return math.sqrt(total)


@concurrent_kernel
def sgd(parameters: Vector, gradient: Vector, rate: float) -> None:
    step = np.float32(rate)
    for i in range(len(parameters)):
        parameters[i] += step * gradient[i]


@concurrent_kernel
def rmsprop(
    parameters: Vector, gradient: Vector, square: Vector, scale: float, rate: float, decay: float, epsilon: float
) -> None:
    """The gradient is taken times `scale`, which is how it is clipped."""
    clip, step, eps, forget = np.float32(scale), np.float32(rate), np.float32(epsilon), np.float32(1 - decay)
    for i in range(len(parameters)):
        g = clip * gradient[i]
        v = square[i] = _flushed(square[i] + forget * (g * g - square[i]))
        parameters[i] += step * g / (np.sqrt(v) + eps)


@concurrent_kernel
def adam(
    parameters: Vector,
    gradient: Vector,
    mean: Vector,
    square: Vector,
    scale: float,
    rate: float,
    count: int,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Kingma and Ba (2015); `count` includes this step."""
    root = math.sqrt(1 - beta2 ** float(count))
    step, eps = np.float32(rate * root / (1 - beta1 ** float(count))), np.float32(epsilon * root)
    clip, forget1, forget2 = np.float32(scale), np.float32(1 - beta1), np.float32(1 - beta2)
    for i in range(len(parameters)):
        g = clip * gradient[i]
        m = mean[i] = _flushed(mean[i] + forget1 * (g - mean[i]))
        v = square[i] = _flushed(square[i] + forget2 * (g * g - square[i]))
        parameters[i] += step * m / (np.sqrt(v) + eps)


@concurrent_kernel
def blend(target: Vector, source: Vector, tau: float) -> None:
    """Polyak averaging: target += τ·(source − target)."""
    share = np.float32(tau)
    for i in range(len(target)):
        target[i] += share * (source[i] - target[i])
