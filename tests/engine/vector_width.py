"""Holds all code that depends on the vector width to NumPy, and prints the width. A test runs it for each."""

import itertools

import numpy as np

from pgengine.crew import DESKS
from pgengine.kernels import simd
from pgengine.kernels.sharing import matmul_transposed

FINISHES = {
    simd.STORE: lambda s, e: s,
    simd.ADD: np.add,
    simd.ADD_TANH: lambda s, e: np.tanh(s + e),
    simd.ADD_RELU: lambda s, e: np.maximum(s + e, 0),
    simd.TIMES_TANH_SLOPE: lambda s, e: s * (1 - e * e),
    simd.TIMES_RELU_SLOPE: lambda s, e: s * (e > 0),
}
rng = np.random.default_rng(0)
for rows, inner, columns, how in itertools.product(
    (*range(1, 17), 50), (1, 7, 83), (1, 4, 9, 17, 40, 64, 70, 100, 150), FINISHES
):
    a, b, extra = (
        rng.standard_normal(shape, np.float32) for shape in ((rows, inner), (columns, inner), (rows, columns))
    )
    room = np.full((rows + 2, columns + 2), 7, np.float32)
    c = room[1:-1, 1:-1]
    matmul_transposed(DESKS, a, b, c, how, extra, np.empty(b.size, np.float32))
    np.testing.assert_allclose(c, FINISHES[how](a.astype(float) @ b.T, extra), rtol=1e-4, atol=1e-4)
    first, c[:] = c.copy(), extra
    matmul_transposed(DESKS, a, b, c, how, c, np.empty(b.size, np.float32))
    assert np.array_equal(c, first), "in place"
    c[:] = 7
    assert (room == 7).all()
print(simd.LANES)
