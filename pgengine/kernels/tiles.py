"""A matrix product from tiles that stay in registers.

A row of the result has the same bits whatever other rows are in the batch.
"""

from collections.abc import Callable

from pgengine.kernels.compile import View, kernel, subroutine
from pgengine.kernels.simd import LANES, PANEL, tile


def _column_panel(vectors: int, ragged: bool) -> Callable[[View, View, View, View, int, int], None]:
    six, four, one = (tile(rows, vectors, ragged) for rows in (6, 4, 1))

    def panel(a: View, b: View, c: View, extra: View, j: int, how: int) -> None:
        i = 0
        while i < len(c):
            left = len(c) - i
            if left >= 6 and left != 8:
                six(a, b, c, extra, i, j, how)
                i += 6
            elif left >= 4:
                four(a, b, c, extra, i, j, how)
                i += 4
            else:
                one(a, b, c, extra, i, j, how)
                i += 1

    return subroutine(panel)


_full_panel = _column_panel(PANEL, ragged=False)
_double_panel = _column_panel(2, ragged=True)
_single_panel = _column_panel(1, ragged=True)


@kernel
def multiply(a: View, b: View, c: View, how: int, extra: View) -> None:
    """c = finish(a·b, extra). `a` may have any strides; the others' rows are contiguous. `extra` may be `c`."""
    j = 0
    while j < c.shape[1]:
        left = c.shape[1] - j
        if left >= PANEL * LANES:
            _full_panel(a, b, c, extra, j, how)
            j += PANEL * LANES
        elif left > LANES:
            _double_panel(a, b, c, extra, j, how)
            j += 2 * LANES
        else:
            _single_panel(a, b, c, extra, j, how)
            j += LANES
