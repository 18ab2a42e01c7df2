"""Random numbers from SplitMix64 (Steele, Lea and Flood, 2014), whose whole state is one word that checkpoints keep."""

import math

import numpy as np

from pgengine.kernels.compile import Ints, Matrix, Stream, kernel, subroutine


def new_stream(seed: int | None, *purpose: int) -> Stream:
    """A stream independent of those with another seed or purpose; with no seed, an unpredictable one."""
    return np.random.SeedSequence(seed, spawn_key=purpose).generate_state(1, np.uint64).astype(np.uint64)


@kernel
def uniform(stream: Stream) -> float:
    """In [0, 1)."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    z = stream[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@subroutine
def between(stream: Stream, low: float, high: float) -> float:
    return low + (high - low) * uniform(stream)


@kernel
def below(stream: Stream, count: int) -> int:
    return int(uniform(stream) * count)


@subroutine
def normal(stream: Stream) -> float:
    """Leva's (1992) ratio of uniforms, which needs a logarithm for only one draw in a hundred."""
    while True:
        u = 1.0 - uniform(stream)
        v = 1.7156 * (uniform(stream) - 0.5)
        x, y = u - 0.449871, abs(v) + 0.386595
        q = x * x + y * (0.196 * y - 0.25472 * x)
        if q < 0.27597 or (q <= 0.27846 and v * v <= -4.0 * u * u * math.log(u)):
            return v / u


@kernel
def permutation(stream: Stream, order: Ints) -> None:
    for i in range(len(order)):
        j = below(stream, i + 1)
        order[i] = order[j]
        order[j] = i


@kernel
def integers(stream: Stream, count: int, drawn: Ints) -> None:
    for i in range(len(drawn)):
        drawn[i] = below(stream, count)


@kernel
def normals(stream: Stream, deviation: float, limit: float, drawn: Matrix) -> None:
    for i in range(drawn.shape[0]):
        for j in range(drawn.shape[1]):
            drawn[i, j] = min(max(deviation * normal(stream), -limit), limit)
