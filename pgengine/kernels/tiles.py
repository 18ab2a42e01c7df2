"""A matrix product from tiles that stay in registers.

A row of the result has the same bits whatever other rows are in the batch.
"""

from collections.abc import Callable

from pgengine.kernels.compile import View, kernel, subroutine
from pgengine.kernels.simd import LANES, MOST_PACKED_ROWS, PANEL, packed, tile, transpose_block


def _column_panel(vectors: int) -> Callable[[View, View, View, View, int, int], None]:
    most = 6 if vectors <= PANEL else 4
    tallest, shorter, shortest, one = (tile(rows, vectors) for rows in (most, most - 1, most - 2, 1))

    def panel(a: View, b: View, c: View, extra: View, j: int, how: int) -> None:
        i = 0
        while i < len(c):
            left = len(c) - i
            # A short tile waits for its own sums, so the last rows are shared out evenly.
            if left >= 2 * most + 3 or left in (most, 2 * most - 1, 2 * most):
                tallest(a, b, c, extra, i, j, how)
                i += most
            elif left > 2 * (most - 2) or left == most - 1:
                shorter(a, b, c, extra, i, j, how)
                i += most - 1
            elif left >= most - 2:
                shortest(a, b, c, extra, i, j, how)
                i += most - 2
            else:
                one(a, b, c, extra, i, j, how)
                i += 1

    return subroutine(panel)


_single_panel, _double_panel, _triple_panel = map(_column_panel, (1, 2, 3))
_full_panel = _column_panel(PANEL) if PANEL > 3 else _double_panel
# A multiply-add takes four cycles and two start in each, so a lone row needs eight sums under way.
_LONG = 8
_long_row = tile(1, _LONG)


@kernel
def multiply(a: View, b: View, c: View, how: int, extra: View) -> None:
    """c = finish(a·b, extra). `a` may have any strides; the others' rows are contiguous. `extra` may be `c`."""
    j = 0
    while len(c) < 4 and j + _LONG * LANES <= c.shape[1]:
        for i in range(len(c)):
            _long_row(a, b, c, extra, i, j, how)
        j += _LONG * LANES
    # A wide matrix's rows lie so far apart that they evict each other. With enough reuse a copy pays, unless each
    # row of a panel is several cache lines long.
    pack = LANES < 16 and len(c) >= 48 and b.size > 8192 and len(b) <= MOST_PACKED_ROWS
    while j < c.shape[1]:
        left = -((j - c.shape[1]) // LANES)
        # A panel of one vector spends its time on loads, so none is left over.
        vectors = 3 if left == PANEL + 1 else min(left, PANEL)
        if vectors == PANEL:
            _full_panel(a, packed(b, j) if pack and j + PANEL * LANES <= c.shape[1] else b, c, extra, j, how)
        elif vectors == 3:
            _triple_panel(a, b, c, extra, j, how)
        elif PANEL > 2 and vectors == 2:
            _double_panel(a, b, c, extra, j, how)
        else:
            _single_panel(a, b, c, extra, j, how)
        j += vectors * LANES


@kernel
def transpose(source: View, target: View) -> None:
    rows, columns = source.shape
    if min(rows, columns) >= LANES:  # the last blocks overlap their neighbours
        for i in range(0, rows, LANES):
            for j in range(0, columns, LANES):
                transpose_block(source, target, min(i, rows - LANES), min(j, columns - LANES))
        return
    for i in range(rows):
        for j in range(columns):
            target[j, i] = source[i, j]
