"""Between the environment's units and the network's: observations to features, actions to controls."""

import math
from typing import NamedTuple

from pgengine.kernels.compile import Ints, Matrix, Matrix64, View, View64, kernel

COUNT, MEAN, SQUARES, SCALE = range(4)
CENTRE, RADIUS, LOW, HIGH = range(4)
_ROWS_AT_ONCE = 8  # a column's constants serve for several rows, whose cache lines all stay at hand


class Encoding(NamedTuple):
    choices: Ints
    moments: Matrix64
    """Per column: count, mean, sum of squared deviations, and 1 / standard deviation. A count of −1 marks a
    column whose scale is fixed, and which is not clipped."""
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
        m = encoding.moments[j]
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


@kernel
def encode(encoding: Encoding, observations: View64, features: View) -> None:
    """Continuous columns are standardised and clipped; discrete ones become one-hot."""
    moments = encoding.moments
    for start in range(0, len(observations), _ROWS_AT_ONCE):
        rows, place = range(start, min(start + _ROWS_AT_ONCE, len(observations))), 0
        for j, count in enumerate(encoding.choices):
            mean, scale = moments[j, MEAN], moments[j, SCALE]
            clip = math.inf if moments[j, COUNT] < 0 else encoding.clip
            if count:
                for i in rows:
                    for option in range(count):
                        features[i, place + option] = option == observations[i, j]
            else:
                for i in rows:
                    z = (observations[i, j] - mean) * scale
                    features[i, place] = -clip if z < -clip else clip if z > clip else z
            place += max(count, 1)


@kernel
def decode(decoding: Decoding, actions: Matrix, controls: Matrix64) -> None:
    """Stretches [−1, 1] over each bounded column, and keeps every column within its bounds."""
    for i in range(len(actions)):
        for j, source in enumerate(decoding.sources):
            r = decoding.ranges[j]
            value = r[CENTRE] + r[RADIUS] * actions[i, source]
            controls[i, j] = r[LOW] if value < r[LOW] else r[HIGH] if value > r[HIGH] else value
