"""Turns annotated functions into machine code, once per install."""

import functools
import hashlib
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
import platformdirs
from numba import types
from numpy.typing import NDArray

Vector = Annotated[NDArray[np.float32], types.float32[::1]]
Matrix = Annotated[NDArray[np.float32], types.float32[:, ::1]]
View = Annotated[NDArray[np.float32], types.float32[:, :]]  # any strides, as of a slice or a transpose
Vector64 = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix64 = Annotated[NDArray[np.float64], types.float64[:, ::1]]
View64 = Annotated[NDArray[np.float64], types.float64[:, :]]
Ints = Annotated[NDArray[np.int64], types.int64[::1]]
IntMatrix = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]
Stream = Annotated[NDArray[np.uint64], types.uint64[::1]]

F = TypeVar("F", bound=Callable[..., Any])

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, NoneType: types.none}
# Without the runtime there is no reference counting, which would cost more than a small layer's arithmetic.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Sums may be reordered so that they vectorise. The full fastmath set would also drop checks for NaN.
_REORDER = {"reassoc", "contract", "nsz"}


def kernel(function: F) -> F:
    """Compile now, for the annotated types only, so that no call can ever set off a compilation."""
    return _compile(function)


def summing_kernel(function: F) -> F:
    """A kernel whose sums may be taken in any (fixed) order."""
    return _compile(function, fastmath=_REORDER, nogil=True)


def concurrent_kernel(function: F) -> F:
    """A kernel that lets other threads run meanwhile, so they must not share its arrays."""
    return _compile(function, nogil=True)


def subroutine(function: F) -> F:
    """A function that only kernels call; it is compiled as part of them."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def view(function: F) -> F:
    """A subroutine that returns part of an array, which without reference counts works only inline."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


def unchecked(compiled: F, alternative: int = 0) -> F:
    """A kernel without Numba's check of its arguments' types, which for a named tuple costs more than a small layer.

    The caller must be sure of every dtype and layout. Where an argument's type is a union, `alternative` counts in it.
    """
    return cast(F, list(cast(Any, compiled).overloads.values())[alternative].entry_point)


def _compile(function: F, **options: object) -> F:
    hints = get_type_hints(function, include_extras=True)
    del hints["return"]
    signatures = list(itertools.product(*map(_numba_types, hints.values())))
    # Numba keys its cache on the CPU and the function's own file. The folder adds the files that it calls into.
    folder = platformdirs.user_cache_path("pgengine") / "kernels" / _fingerprint(Path(function.__code__.co_filename))
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return cast(F, numba.njit(signatures, cache=True, **options, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = previous


def _numba_types(hint: Any) -> list[Any]:
    if get_origin(hint) is Annotated:
        return [get_args(hint)[1]]
    if get_origin(hint) is Union:
        return [found for member in get_args(hint) for found in _numba_types(member)]
    if hint in _SCALARS:
        return [_SCALARS[hint]]
    fields = [_numba_types(field)[0] for field in get_type_hints(hint, include_extras=True).values()]
    return [types.BaseTuple.from_types(fields, hint)]


@functools.cache
def _fingerprint(path: Path) -> str:
    source = path.read_text(encoding="utf-8")
    imported = re.findall(r"^from pgengine\.kernels\.(\w+) import", source, re.MULTILINE)
    parts = [source, numba.__version__, *(_fingerprint(path.with_name(f"{name}.py")) for name in imported)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]
