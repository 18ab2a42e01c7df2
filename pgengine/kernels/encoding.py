"""Between the environment's units and the network's: observations to features, actions to controls."""

import math
from typing import NamedTuple

from pgengine.kernels.compile import Ints, Matrix, Matrix64, Vector, Vector64, kernel, subroutine

COUNT, MEAN, SQUARES, SCALE = range(4)
CENTRE, RADIUS, LOW, HIGH = range(4)


class Encoding(NamedTuple):
    choices: Ints
    moments: Matrix64
    """Four rows: the columns' counts, means, sums of squared deviations, and 1 / standard deviations. A count of −1
    marks a column whose scale is fixed, and which is not clipped."""
    clip: float


class Decoding(NamedTuple):
    sources: Ints
    """Per column of the action space, the distribution's column that fills it."""
    ranges: Matrix64
    """Per column: centre, radius, low and high."""


@kernel
def observe(encoding: Encoding, observations: Matrix64) -> None:
    """Adds observations to the running moments."""
    for j in range(observations.shape[1]):
        m = encoding.moments[:, j]
        if m[COUNT] < 0:
            continue
        # Deviations from a value nearby lose no digits, and are exactly 0 in a constant column.
        origin, total, squares = m[MEAN] if m[COUNT] else observations[0, j], 0.0, 0.0
        for i in range(len(observations)):
            total += observations[i, j] - origin
            squares += (observations[i, j] - origin) ** 2
        m[COUNT] += len(observations)
        shift = total / m[COUNT]
        m[MEAN], m[SQUARES] = origin + shift, m[SQUARES] + squares - total * shift
        # No epsilon, so that any scale works. A column that has never varied says nothing, and reads as 0.
        m[SCALE] = math.sqrt(m[COUNT] / m[SQUARES]) if m[SQUARES] > 1e-200 else 0.0


@subroutine
def _standardised(encoding: Encoding, j: int, value: float) -> float:
    clip = math.inf if encoding.moments[COUNT, j] < 0 else encoding.clip
    z = (value - encoding.moments[MEAN, j]) * encoding.moments[SCALE, j]
    return -clip if z < -clip else clip if z > clip else z


@subroutine
def all_continuous(encoding: Encoding) -> bool:
    options = 0
    for j in range(len(encoding.choices)):
        options += encoding.choices[j]
    return options == 0


@subroutine
def encode_row(encoding: Encoding, continuous: bool, observation: Vector | Vector64, features: Vector) -> None:
    """Continuous columns are standardised and clipped; discrete ones become one-hot."""
    if continuous:  # this loop vectorises
        for j in range(len(encoding.choices)):
            features[j] = _standardised(encoding, j, observation[j])
        return
    place = 0
    for j, count in enumerate(encoding.choices):
        for option in range(count):
            features[place + option] = option == observation[j]
        if not count:
            features[place] = _standardised(encoding, j, observation[j])
        place += max(count, 1)


@kernel
def encode(encoding: Encoding, observations: Matrix64, features: Matrix) -> None:
    continuous = all_continuous(encoding)
    for i in range(len(observations)):
        encode_row(encoding, continuous, observations[i], features[i])


@kernel
def decode(decoding: Decoding, actions: Matrix, controls: Matrix64) -> None:
    """Stretches [−1, 1] over each bounded column, and keeps every column within its bounds."""
    for i in range(len(actions)):
        for j, source in enumerate(decoding.sources):
            r = decoding.ranges[j]
            value = r[CENTRE] + r[RADIUS] * actions[i, source]
            controls[i, j] = r[LOW] if value < r[LOW] else r[HIGH] if value > r[HIGH] else value
