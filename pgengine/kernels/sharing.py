"""Large products, shared by rows with any threads that stand by. Sharing changes no bit of a result.

Each such thread watches a desk: a state, then the task. Waking one takes longer than a product does, so they spin.
"""

from pgengine.kernels.compile import View, concurrent_kernel, kernel, subroutine
from pgengine.kernels.foreign import address, exchange, load, matrix_at, store, usleep
from pgengine.kernels.tiles import multiply

DESKS, DESK_BYTES = 3, 256
"""After the desks comes a count of the products that were large enough to share."""
CLOSED, FREE, RESERVED, POSTED, TAKEN, DONE = range(6)
_LEAST_WORK = 2**20  # multiply-adds; with fewer, moving the operands between caches costs what is saved
_SPINS = 2_000_000


@subroutine
def _post(desk: int, slot: int, matrix: View) -> None:
    for i, word in enumerate((address(matrix), *matrix.shape, *matrix.strides)):
        store(desk + 16 + 40 * slot + 8 * i, word)


@subroutine
def _posted(desk: int, slot: int) -> tuple[int, int, int, int, int]:
    at = desk + 16 + 40 * slot
    return load(at), load(at + 8), load(at + 16), load(at + 24), load(at + 32)


@subroutine
def _work(desk: int) -> None:
    a, b = matrix_at(*_posted(desk, 0)), matrix_at(*_posted(desk, 1))
    multiply(a, b, matrix_at(*_posted(desk, 2)), load(desk + 8), matrix_at(*_posted(desk, 3)))


@kernel
def matmul(desks: int, a: View, b: View, c: View, how: int, extra: View) -> None:
    """`multiply`, with whoever is at the `desks`."""
    if c.size * len(b) < _LEAST_WORK or len(c) < 6 * (DESKS + 1):
        return multiply(a, b, c, how, extra)
    end, reserved, parts = desks + DESKS * DESK_BYTES, 0, 1
    store(end, load(end) + 1)
    for n in range(DESKS):
        if exchange(desks + n * DESK_BYTES, FREE, RESERVED):
            reserved, parts = reserved | 1 << n, parts + 1
    size, stop = len(c) // (6 * parts) * 6, len(c)
    for n in range(DESKS):
        if reserved >> n & 1:
            desk, rows, stop = desks + n * DESK_BYTES, slice(stop - size, stop), stop - size
            for slot, matrix in enumerate((a[rows], b, c[rows], extra[rows])):
                _post(desk, slot, matrix)
            store(desk + 8, how)
            store(desk, POSTED)
    multiply(a[:stop], b, c[:stop], how, extra[:stop])
    for n in range(DESKS):
        if reserved >> n & 1:
            desk = desks + n * DESK_BYTES
            if exchange(desk, POSTED, RESERVED):  # its thread is asleep, or has lost its core
                _work(desk)
            else:
                while load(desk) != DONE:
                    pass
            store(desk, FREE)
    return None


@concurrent_kernel
def stand_by(desk: int) -> None:
    """Works at an open desk until it is closed."""
    idle = 0
    while load(desk) != CLOSED:
        idle += 1
        if load(desk) == POSTED and exchange(desk, POSTED, TAKEN):
            _work(desk)
            store(desk, DONE)
            idle = 0
        elif idle > _SPINS:
            usleep(100)


@kernel
def switch(desk: int, state: int, new: int) -> bool:
    return bool(exchange(desk, state, new))
