"""Products with a transposed right side, as of a network's last layer and its backward pass."""

from pgengine.kernels.compile import Vector, View, kernel, subroutine
from pgengine.kernels.sharing import matmul
from pgengine.kernels.simd import ADD, LANES, STORE, dots, strided, transpose_block

# Up to this many result columns, dot products beat a tile whose lanes are mostly empty.
_NARROW = 8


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
def matmul_transposed(desks: int, a: View, b: View, c: View, how: int, extra: View, scratch: Vector) -> None:
    """c = finish(a·bᵀ, extra), with all rows contiguous. `scratch` has room for b."""
    if len(b) <= _NARROW and how in (STORE, ADD):
        for i in range(0, len(a), LANES):
            for j in range(len(b)):
                dots(a, b, c, extra, i, j, how == ADD)
    else:
        flipped = strided(scratch, 0, b.shape[1], len(b), len(b))
        _transpose(b, flipped)
        matmul(desks, a, flipped, c, how, extra)
