"""The container of policies and trainer states: safetensors, with a JSON header, a format version and a checksum."""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from pgengine.errors import InvalidFile
from pgengine.state import State

FORMAT_VERSION = 1
Pieces = list[memoryview]
"""A file as consecutive parts. The first has a checksum of the rest."""


def pieces(kind: str, header: dict[str, Any], arrays: State) -> Pieces:
    """The file as views of the arrays, where safetensors' own writer would copy them. Equal contents, equal bytes."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"kind": kind, "format_version": FORMAT_VERSION, **header}
    signed = json.dumps({**header, "sha256": _checksum(header, arrays)}, allow_nan=False)
    index: dict[str, Any] = {"__metadata__": {"pgengine": signed}}
    views, end = [], 0
    for name, array in sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])):  # keeps each aligned
        dtype = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        index[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
        views.append(_bytes(array))
    return [memoryview(opening(index)), *views]


def opening(index: dict[str, Any]) -> bytes:
    """What a safetensors file has before its arrays."""
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def pack(kind: str, header: dict[str, Any], arrays: State) -> bytes:
    return b"".join(pieces(kind, header, arrays))


def unpack(kind: str, data: bytes) -> tuple[dict[str, Any], State]:
    try:
        arrays = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InvalidFile(f"not a {kind} file, or cut off: {error}") from None
    return verified_header(kind, data, arrays), arrays


def index_of(data: bytes) -> dict[str, Any]:
    """Where each array is in a file that starts with `data`."""
    index: dict[str, Any] = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return index


def peek(data: bytes) -> dict[str, Any]:
    """The header, with the file's `kind`, unchecked. Empty if there is none, which `unpack` would explain."""
    try:
        return dict(json.loads(index_of(data)["__metadata__"]["pgengine"]))
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def verified_header(kind: str, data: bytes, arrays: State) -> dict[str, Any]:
    """Of a file that starts with `data` and holds `arrays`."""
    header = peek(data)
    try:
        checksum, version = header.pop("sha256"), int(header["format_version"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InvalidFile(f"not a {kind} file: it has no readable pgengine header") from None
    if version > FORMAT_VERSION:
        raise InvalidFile(
            f"the file has format {version} and this release reads up to {FORMAT_VERSION}: upgrade pgengine"
        )
    if checksum != _checksum(header, arrays):
        raise InvalidFile(f"the {kind} file was changed after it was saved: its checksum does not match")
    if header.pop("kind", None) != kind:
        raise InvalidFile(f"a pgengine file, but not a {kind}")
    del header["format_version"]
    return header


def _checksum(header: dict[str, Any], arrays: State) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {list(array.shape)}".encode())
        digest.update(_bytes(array))
    return digest.hexdigest()


def _bytes(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
