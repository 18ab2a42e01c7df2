"""What kernels need beyond arrays: C functions, raw addresses and atomic operations."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_WORD = ir.IntType(64)


def _call(_: Any, function: Any, arguments: Any) -> Any:
    """Calls the C function at an address, with a tuple of integers and addresses."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        given = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [_WORD] * len(given))
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)

    return types.void(types.int64, types.UniTuple(types.int64, len(arguments))), emit


def _address(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, _WORD)

    return types.int64(array), emit


def _matrix_at(_: Any, address: Any, rows: Any, columns: Any, down: Any, across: Any) -> Any:
    """The float32 matrix at an address, with strides in bytes."""
    kind = types.float32[:, :]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(kind)(context, builder)
        populate_array(view, builder.inttoptr(values[0], view.data.type), values[1:3], values[3:], _WORD(4), None)
        return view._getvalue()

    return kind(*[types.int64] * 5), emit


def _load(_: Any, address: Any) -> Any:
    """The word at an address. All that was written before it was stored is visible afterwards."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(values[0], _WORD.as_pointer()), "acquire", 8)

    return types.int64(types.int64), emit


def _store(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[1], builder.inttoptr(values[0], _WORD.as_pointer()), "release", 8)

    return types.void(types.int64, types.int64), emit


def _add(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.atomic_rmw("add", builder.inttoptr(values[0], _WORD.as_pointer()), values[1], "monotonic")

    return types.void(types.int64, types.int64), emit


def _exchange(_: Any, address: Any, expected: Any, value: Any) -> Any:
    """Stores the value if the word is as expected, and says whether it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = builder.inttoptr(values[0], _WORD.as_pointer())
        return builder.extract_value(builder.cmpxchg(word, values[1], values[2], "acq_rel", "acquire"), 1)

    return types.boolean(types.int64, types.int64, types.int64), emit


call, address, matrix_at, load, store, add, exchange = map(
    intrinsic, (_call, _address, _matrix_at, _load, _store, _add, _exchange)
)
usleep = types.ExternalFunction("usleep", types.intc(types.uintc))
