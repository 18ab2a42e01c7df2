"""Matrix products for the small shapes of RL networks, where BLAS spends most of its time on set-up.

A row of the result has the same bits whatever other rows are in the batch.
"""

from collections.abc import Callable

from pgengine.kernels.compile import Vector, View, kernel, subroutine
from pgengine.kernels.simd import ADD, LANES, PANEL, STORE, dots, strided, tile, transpose_block

# Up to this many result columns, dot products beat a tile whose lanes are mostly empty.
_NARROW = 8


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
def matmul(a: View, b: View, c: View, how: int, extra: View) -> None:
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


@subroutine
def _transpose(source: View, target: View) -> None:
    rows, columns = source.shape
    whole_rows, whole_columns = rows - rows % LANES, columns - columns % LANES
    for i in range(0, whole_rows, LANES):
        for j in range(0, whole_columns, LANES):
            transpose_block(source, target, i, j)
    for i in range(rows):
        for j in range(whole_columns if i < whole_rows else 0, columns):
            target[j, i] = source[i, j]


@kernel
def matmul_transposed(a: View, b: View, c: View, how: int, extra: View, scratch: Vector) -> None:
    """c = finish(a·bᵀ, extra), with all rows contiguous. `scratch` has room for b."""
    if len(b) <= _NARROW and how in (STORE, ADD):
        for i in range(0, len(a), LANES):
            for j in range(len(b)):
                dots(a, b, c, extra, i, j, how == ADD)
    else:
        flipped = strided(scratch, 0, b.shape[1], len(b), len(b))
        _transpose(b, flipped)
        matmul(a, flipped, c, how, extra)
