"""A matrix product from tiles that stay in registers.

A row of the result has the same bits whatever other rows are in the batch.
"""

from collections.abc import Callable

from pgengine.kernels.compile import View, kernel, subroutine
from pgengine.kernels.simd import LANES, MOST_PACKED_ROWS, PANEL, packed, tile, transpose_block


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


# Only AVX-512 masks a load for nothing.
_RAGGED = LANES == 16
_full_panel = _column_panel(PANEL, _RAGGED)
_double_panel = _column_panel(2, ragged=True)
_triple_panel = _column_panel(3, ragged=True) if PANEL > 3 else _double_panel
_single_panel = _column_panel(1, ragged=True)
# A multiply-add takes four cycles and two start in each, so a lone row needs eight sums under way.
_LONG = 8
_long_row = tile(1, _LONG, ragged=False)


@kernel
def multiply(a: View, b: View, c: View, how: int, extra: View) -> None:
    """c = finish(a·b, extra). `a` may have any strides; the others' rows are contiguous. `extra` may be `c`."""
    j = 0
    while len(c) < 4 and j + _LONG * LANES <= c.shape[1]:
        for i in range(len(c)):
            _long_row(a, b, c, extra, i, j, how)
        j += _LONG * LANES
    # A wide matrix's rows lie so far apart that they evict each other. With enough reuse, a copy pays.
    pack = len(c) >= 48 and b.size > 8192 and len(b) <= MOST_PACKED_ROWS
    while j < c.shape[1]:
        left = -((j - c.shape[1]) // LANES)
        # A panel of one vector spends its time on loads, so five are split as three and two.
        vectors = 3 if left == 5 and PANEL > 3 else min(left, PANEL)
        whole = j + PANEL * LANES <= c.shape[1]
        if vectors == PANEL and (_RAGGED or whole):
            _full_panel(a, packed(b, j) if pack and whole else b, c, extra, j, how)
        elif vectors == 3:
            _triple_panel(a, b, c, extra, j, how)
        elif vectors == 2:
            _double_panel(a, b, c, extra, j, how)
        else:
            _single_panel(a, b, c, extra, j, how)
        j += vectors * LANES


@kernel
def transpose(source: View, target: View) -> None:
    rows, columns = source.shape
    whole_rows, whole_columns = rows - rows % LANES, columns - columns % LANES
    for i in range(0, whole_rows, LANES):
        for j in range(0, whole_columns, LANES):
            transpose_block(source, target, i, j)
    for i in range(rows):
        for j in range(whole_columns if i < whole_rows else 0, columns):
            target[j, i] = source[i, j]
