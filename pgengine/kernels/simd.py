"""The register-level building blocks of a matrix product, written in LLVM's portable vector operations."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from pgengine.kernels.compile import Vector, View

# The CPU that Numba compiles for, and keys its cache on; NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override it.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# Six rows of this many vectors, with their operands, just fit the registers: 32 with AVX-512, else 16.
PANEL = 4 if LANES == 16 else 2
MOST_PACKED_ROWS = 1024

# What a tile does with its sums s and its part e of the extra matrix before it stores them.
STORE, ADD, ADD_TANH, ADD_RELU, TIMES_TANH_SLOPE, TIMES_RELU_SLOPE = range(6)

# tanh x ≈ x·P(x²)/Q(x²) for |x| ≤ 8: a minimax fit, within 4e-7 (relative) in float32. Highest power first.
_TANH_P = (1.5292251e-08, 2.19389876e-05, 0.00357430545, 0.134467885, 1.0)
_TANH_Q = (8.54761311e-07, 0.000341570558, 0.0261747744, 0.467801183, 1.0)

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _constant(value: float) -> Any:
    return ir.Constant(_VECTOR, [value] * LANES)


def _indices(values: Any) -> Any:
    return ir.Constant(ir.VectorType(_INT, LANES), list(values))


class _Emitter:
    """Writes vector instructions."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def matrices(self, signature: Any, arguments: Any, count: int) -> list[Any]:
        pairs = zip(signature.args[:count], arguments[:count], strict=True)
        return [self.context.make_array(kind)(self.context, self.builder, value) for kind, value in pairs]

    def columns(self, matrix: Any) -> Any:
        return self.builder.extract_value(matrix.shape, 1)

    def plus(self, index: Any, offset: int) -> Any:
        return self.builder.add(index, index.type(offset))

    def element(self, matrix: Any, row: Any, column: Any) -> Any:
        down, across = cgutils.unpack_tuple(self.builder, matrix.strides)
        offset = self.builder.add(self.builder.mul(row, down), self.builder.mul(column, across))
        return self.past(matrix.data, offset)

    def vector(self, matrix: Any, row: Any, column: Any) -> Any:
        """The address of a run of one row, whose entries must be adjacent."""
        start = self.past(matrix.data, self.builder.mul(row, self.builder.extract_value(matrix.strides, 0)))
        return self.builder.bitcast(self.builder.gep(start, [column]), _VECTOR.as_pointer())

    def past(self, address: Any, offset: Any) -> Any:
        """So many bytes further on."""
        moved = self.builder.gep(self.builder.bitcast(address, cgutils.voidptr_t), [offset])
        return self.builder.bitcast(moved, address.type)

    def opaque(self, value: Any) -> Any:
        """The same, but the optimiser cannot see where it came from."""
        return self.builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=False)

    def advance(self, variable: Any, matrix: Any, axis: int) -> Any:
        """The offset or address in a variable, which then moves on by one of the matrix's strides."""
        now, stride = self.opaque(self.builder.load(variable)), self.builder.extract_value(matrix.strides, axis)
        move = self.builder.add if now.type == stride.type else self.past
        self.builder.store(move(now, stride), variable)
        return now

    def splat(self, value: Any) -> Any:
        single = self.builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INT(0))
        return self.builder.shuffle_vector(single, single, _indices([0] * LANES))

    def first_lanes(self, count: Any) -> Any:
        return self.builder.icmp_signed("<", _indices(range(LANES)), self.splat(self.builder.trunc(count, _INT)))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def load(self, address: Any, mask: Any = None) -> Any:
        if mask is None:
            return self.builder.load(address, align=4)
        return self.call(f"llvm.masked.load.v{LANES}f32.p0", _VECTOR, address, _INT(4), mask, _constant(0))

    def store(self, value: Any, address: Any, mask: Any = None) -> None:
        if mask is None:
            self.builder.store(value, address, align=4)
        else:
            self.call(f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), value, address, _INT(4), mask)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.call(f"llvm.fmuladd.v{LANES}f32", _VECTOR, a, b, c)

    def limit(self, x: Any, comparison: str, bound: float) -> Any:
        """The bound where `x comparison bound`, else x: NaN passes through."""
        return self.builder.select(self.builder.fcmp_ordered(comparison, x, _constant(bound)), _constant(bound), x)

    def tanh(self, x: Any) -> Any:
        x = self.limit(self.limit(x, ">", 8.0), "<", -8.0)
        square = self.builder.fmul(x, x)
        p, q = _constant(_TANH_P[0]), _constant(_TANH_Q[0])
        for p_term, q_term in zip(_TANH_P[1:], _TANH_Q[1:], strict=True):
            p, q = self.fma(p, square, _constant(p_term)), self.fma(q, square, _constant(q_term))
        return self.builder.fdiv(self.builder.fmul(x, p), q)

    def finish(self, how: int, s: Any, e: Any) -> Any:
        if how == TIMES_TANH_SLOPE:  # e is the layer's output, so the slope is 1 − e²
            return self.builder.fmul(s, self.fma(self.builder.fneg(e), e, _constant(1)))
        if how == TIMES_RELU_SLOPE:
            return self.builder.select(self.builder.fcmp_ordered(">", e, _constant(0)), s, _constant(0))
        if how == ADD_TANH:
            return self.tanh(self.builder.fadd(s, e))
        if how == ADD_RELU:
            return self.limit(self.builder.fadd(s, e), "<", 0.0)
        return self.builder.fadd(s, e) if how == ADD else s


def tile(rows: int, vectors: int) -> Any:
    """`f(a, b, c, extra, i, j, how)`, which sets the block of c = finish(a·b, extra) that starts at (i, j).

    The sums stay in registers throughout. A last vector that would run past c's edge is moved back over its neighbour,
    as masks are slow on some CPUs. A lone vector has none, and is masked.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        do = _Emitter(context, builder)
        a, b, c, extra = do.matrices(signature, arguments, 4)
        i, j, how = arguments[4:]
        down = [do.plus(i, r) for r in range(rows)]
        across = [do.plus(j, v * LANES) for v in range(vectors)]
        mask = do.first_lanes(builder.sub(do.columns(c), j)) if vectors == 1 else None
        if mask is None:
            across[-1] = do.call("llvm.smin.i64", j.type, across[-1], do.plus(do.columns(c), -LANES))
        sums = [[cgutils.alloca_once_value(builder, _constant(0)) for _ in across] for _ in down]

        # The loop moves two registers. Left to itself, LLVM steps from row to row, which takes as long as the sums.
        starts = [do.opaque(do.element(a, row, j.type(0))) for row in down]
        gaps = [builder.mul(builder.sub(column, j), j.type(4)) for column in across]
        along_a, in_b = (cgutils.alloca_once_value(builder, at) for at in (j.type(0), do.vector(b, j.type(0), j)))
        with cgutils.for_range(builder, do.columns(a)):
            offset, b_row = do.advance(along_a, a, 1), do.advance(in_b, b, 0)
            right = [do.load(do.past(b_row, gap), mask) for gap in gaps]
            for start, row_sums in zip(starts, sums, strict=True):
                left = do.splat(builder.load(do.past(start, offset)))
                for value, total in zip(right, row_sums, strict=True):
                    builder.store(do.fma(left, value, builder.load(total)), total)

        for case in range(TIMES_RELU_SLOPE + 1):
            with builder.if_then(builder.icmp_signed("==", how, how.type(case))):
                for row, row_sums in zip(down, sums, strict=True):
                    # All are read before any is written, since `extra` may be c.
                    parts = [None if case == STORE else do.load(do.vector(extra, row, at), mask) for at in across]
                    for column, total, e in zip(across, row_sums, parts, strict=True):
                        do.store(do.finish(case, builder.load(total), e), do.vector(c, row, column), mask)

    def typed(_: Any, a: Any, b: Any, c: Any, extra: Any, i: Any, j: Any, how: Any) -> Any:
        return types.void(a, b, c, extra, types.int64, types.int64, types.int64), emit

    return intrinsic(typed)


def _transpose_block(_: Any, source: Any, target: Any, i: Any, j: Any) -> Any:
    """Copies the LANES × LANES block of `source` at (i, j), transposed, to `target` at (j, i)."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        do = _Emitter(context, builder)
        source, target = do.matrices(signature, arguments, 2)
        i, j = arguments[2:]
        half = LANES // 2
        rows = [do.load(do.vector(source, do.plus(i, r), j)) for r in range(LANES)]
        zips = [_indices(start + lane // 2 + lane % 2 * LANES for lane in range(LANES)) for start in (0, half)]
        for _ in range(half.bit_length()):  # log₂ LANES perfect shuffles make a transpose
            rows = [builder.shuffle_vector(rows[r], rows[r + half], order) for r in range(half) for order in zips]
        for r, row in enumerate(rows):
            do.store(row, do.vector(target, do.plus(j, r), i))

    return types.void(source, target, types.int64, types.int64), emit


def _packed(_: Any, b: Any, j: Any) -> Any:
    """A stand-in for b that holds only the panel from column j on, without gaps, on the caller's stack."""
    kind = types.float32[:, :]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        do = _Emitter(context, builder)
        (b,), j = do.matrices(signature, arguments, 1), arguments[1]
        room = cgutils.alloca_once(builder, _VECTOR, PANEL * MOST_PACKED_ROWS)
        room.align = 64
        start = builder.gep(builder.bitcast(room, b.data.type), [builder.neg(j)])
        panel, strides = context.make_array(kind)(context, builder), [j.type(4 * PANEL * LANES), b.itemsize]
        populate_array(panel, start, b.shape, strides, b.itemsize, meminfo=None)
        with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as k:
            for column in (do.plus(j, v * LANES) for v in range(PANEL)):
                do.store(do.load(do.vector(b, k.index, column)), do.vector(panel, k.index, column))
        return panel._getvalue()

    return kind(b, types.int64), emit


def _dots(_: Any, a: Any, b: Any, c: Any, extra: Any, i: Any, j: Any, add: Any) -> Any:
    """Sets c[r, j] = a[r]·b[j], plus extra[r, j] if `add`, for up to LANES rows r from i on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        do = _Emitter(context, builder)
        a, b, c, extra = do.matrices(signature, arguments, 4)
        i, j, add = arguments[4:]
        last = do.plus(builder.extract_value(a.shape, 0), -1)
        down = [do.call("llvm.smin.i64", i.type, do.plus(i, r), last) for r in range(LANES)]  # spare lanes repeat it
        totals = [cgutils.alloca_once_value(builder, _constant(0)) for _ in down]
        with cgutils.for_range_slice(builder, i.type(0), do.columns(a), i.type(LANES)) as (k, _):
            mask = do.first_lanes(builder.sub(do.columns(a), k))
            right = do.load(do.vector(b, j, k), mask)
            for row, total in zip(down, totals, strict=True):
                builder.store(do.fma(do.load(do.vector(a, row, k), mask), right, builder.load(total)), total)
        sums, halves = [builder.load(total) for total in totals], [_indices(range(odd, 2 * LANES, 2)) for odd in (0, 1)]
        while len(sums) > 1:  # adding neighbouring lanes, pair by pair, leaves row r's sum in lane r
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [builder.fadd(*(builder.shuffle_vector(*pair, half) for half in halves)) for pair in pairs]
        with cgutils.for_range(builder, do.plus(builder.sub(down[-1], i), 1)) as lane:
            row, value = builder.add(i, lane.index), builder.extract_element(sums[0], lane.index)
            added = builder.fadd(value, builder.load(do.element(extra, row, j)))
            builder.store(builder.select(add, added, value), do.element(c, row, j))

    return types.void(a, b, c, extra, types.int64, types.int64, types.boolean), emit


def _strided(_: Any, flat: Any, start: Any, rows: Any, columns: Any, pitch: Any) -> Any:
    """A matrix over `flat[start:]` whose rows begin `pitch` entries apart. It does not keep `flat` alive."""
    kind = types.float32[:, :]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (flat,) = _Emitter(context, builder).matrices(signature, arguments, 1)
        start, rows, columns, pitch = arguments[1:]
        view, strides = context.make_array(kind)(context, builder), [builder.mul(pitch, flat.itemsize), flat.itemsize]
        populate_array(view, builder.gep(flat.data, [start]), [rows, columns], strides, flat.itemsize, meminfo=None)
        return view._getvalue()

    return kind(flat, *[types.int64] * 4), emit


strided: Callable[[Vector, int, int, int, int], View] = intrinsic(_strided)
transpose_block = intrinsic(_transpose_block)
packed: Callable[[View, int], View] = intrinsic(_packed)
dots = intrinsic(_dots)
