"""Matrix products, of which large ones are shared with any threads that stand by. Sharing changes no bit of a result.

Each such thread watches a desk: a state, then the task. Waking one takes longer than a product does, so they spin.
"""

from pgengine.kernels.compile import Vector, View, concurrent_kernel, kernel, subroutine, view
from pgengine.kernels.foreign import add, address, exchange, load, matrix_at, store, usleep
from pgengine.kernels.simd import ADD, LANES, STORE, dots
from pgengine.kernels.tiles import multiply, transpose

DESKS, DESK_BYTES = 3, 256
"""After the desks comes a count of the multiply-adds in products that were large enough to share."""
CLOSED, FREE, RESERVED, POSTED, TAKEN, DONE, CALLED, AWAY = range(8)
_NARROW = 8  # up to this many result columns, dot products beat a tile whose lanes are mostly empty
_LEAST_DEPTH = 64
_LEAST_WORK = 2**21  # multiply-adds; with fewer, moving the operands between caches costs what is saved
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
def _work(a: View, b: View, c: View, how: int, extra: View, flipped: View) -> None:
    """If there is room for it in `flipped`, b is to be transposed."""
    if flipped.size:
        transpose(b, flipped)
    multiply(a, flipped if flipped.size else b, c, how, extra)


@subroutine
def _work_at(desk: int) -> None:
    a, b, c = matrix_at(*_posted(desk, 0)), matrix_at(*_posted(desk, 1)), matrix_at(*_posted(desk, 2))
    _work(a, b, c, load(desk + 8), matrix_at(*_posted(desk, 3)), matrix_at(*_posted(desk, 4)))


@view
def _part(a: View, b: View, c: View, extra: View, room: int, start: int, stop: int) -> tuple[View, ...]:
    """Some rows of the product. With `room` to transpose b in, some columns, so that no two threads write to it."""
    width, own = stop - start, slice(start, stop)
    flipped = matrix_at(room + 4 * start * a.shape[1], a.shape[1] if room else 0, width, 4 * width, 4)
    return (a, b[own], c[:, own], extra[:, own], flipped) if room else (a[own], b, c[own], extra[own], flipped)


@kernel
def _share(desks: int, a: View, b: View, c: View, how: int, extra: View, room: int) -> None:
    stop, unit = (c.shape[1], 2 * LANES) if room else (len(c), 6)
    reserved, parts = 0, 1
    # A large result is shared however little work it is, so that its rows stay in the caches that will read them.
    if c.size * max(a.shape[1], _LEAST_DEPTH) >= _LEAST_WORK and stop >= unit * (DESKS + 1):
        add(desks + DESKS * DESK_BYTES, c.size * a.shape[1])
        for n in range(DESKS):
            if exchange(desks + n * DESK_BYTES, FREE, RESERVED):
                reserved, parts = reserved | 1 << n, parts + 1
    size = stop // (unit * parts) * unit
    for n in range(DESKS if reserved else 0):
        if reserved >> n & 1:
            desk = desks + n * DESK_BYTES
            for slot, matrix in enumerate(_part(a, b, c, extra, room, stop - size, stop)):
                _post(desk, slot, matrix)
            store(desk + 8, how)
            store(desk, POSTED)
            stop -= size
    left, right, result, added, flipped = _part(a, b, c, extra, room, 0, stop)
    _work(left, right, result, how, added, flipped)
    for n in range(DESKS if reserved else 0):
        if reserved >> n & 1:
            desk = desks + n * DESK_BYTES
            if exchange(desk, POSTED, RESERVED):  # its thread is asleep, or has lost its core
                _work_at(desk)
            else:
                while load(desk) != DONE:
                    pass
            store(desk, FREE)


@kernel
def matmul(desks: int, a: View, b: View, c: View, how: int, extra: View) -> None:
    """`multiply`, with whoever is at the `desks`."""
    if c.size * max(len(b), _LEAST_DEPTH) < _LEAST_WORK:
        multiply(a, b, c, how, extra)
    else:
        _share(desks, a, b, c, how, extra, 0)


@kernel
def matmul_transposed(desks: int, a: View, b: View, c: View, how: int, extra: View, scratch: Vector) -> None:
    """c = finish(a·bᵀ, extra), with all rows contiguous. `scratch` has room for b."""
    if len(b) <= _NARROW and how in (STORE, ADD):
        for i in range(0, len(a), LANES):
            for j in range(len(b)):
                dots(a, b, c, extra, i, j, how == ADD)
    else:
        _share(desks, a, b, c, how, extra, address(scratch))


@concurrent_kernel
def stand_by(desk: int) -> bool:
    """Works at an open desk until it is closed, or until it is called away to Python, which it says."""
    exchange(desk, AWAY, FREE)
    idle = 0
    while load(desk) != CLOSED:
        idle += 1
        if load(desk) == CALLED and exchange(desk, CALLED, AWAY):
            return True
        if load(desk) == POSTED and exchange(desk, POSTED, TAKEN):
            _work_at(desk)
            store(desk, DONE)
            idle = 0
        elif idle > _SPINS:
            usleep(100)
    return False


@concurrent_kernel
def wait_for_call(desk: int) -> None:
    """Until the thread that was called away is back. If it has not gone yet, the call is withdrawn."""
    exchange(desk, CALLED, FREE)
    while load(desk) == AWAY:
        pass


@kernel
def switch(desk: int, state: int, new: int) -> bool:
    return bool(exchange(desk, state, new))
