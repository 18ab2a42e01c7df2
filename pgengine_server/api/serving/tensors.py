"""The Open Inference Protocol's messages: tensors in JSON, or as bytes after it (the binary tensor data extension)."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
import orjson
from fastapi import Response
from numpy.typing import NDArray
from pydantic import Field, StrictBool, StrictInt

from pgengine.errors import InvalidInput
from pgengine.validation import Model, nearest, validate
from pgengine_server.api.inputs import parse_json

JSON_LENGTH = "Inference-Header-Content-Length"
DTYPES = {
    "BOOL": "bool",
    **{f"{kind.upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
DATATYPES = {np.dtype(dtype): datatype for datatype, dtype in (DTYPES | {"BYTES": "object"}).items()}
Arrays = dict[str, NDArray[Any]]
_MOST_TENSORS = 5000
_Size = Annotated[StrictInt, Field(ge=0, lt=2**63)]


class InputParameters(Model):
    binary_data_size: _Size | None = None
    """In place of `data`: how many of the bytes after the JSON are this tensor's."""
    content_type: str | None = None
    """Ignored."""


class RequestInput(Model):
    name: str
    shape: list[_Size] = Field(max_length=32)
    datatype: str
    parameters: InputParameters | None = None
    data: list[Any] | None = None
    """In row-major order, flat or nested."""


class OutputParameters(Model):
    binary_data: StrictBool | None = None


class RequestOutput(Model):
    name: str
    parameters: OutputParameters | None = None


class InferenceRequest(Model):
    id: str | None = None
    model_name: str | None = None
    """Ignored: the path names the model."""
    parameters: Annotated[dict[str, Any], Field(max_length=32)] | None = None
    """`binary_data_output`, and the options of `act`: `deterministic`, `seed` and `episode`."""
    inputs: list[RequestInput] = Field(max_length=_MOST_TENSORS)
    outputs: Annotated[list[RequestOutput], Field(max_length=_MOST_TENSORS)] | None = None
    """By default, all."""


class Received(NamedTuple):
    request: InferenceRequest
    arrays: Arrays


def read(body: bytes, json_length: str | None, checked: Callable[[bytes], bytes]) -> Received:
    """No array is larger than the part of the body that it comes from, whatever sizes the JSON claims."""
    text = str(len(body)) if json_length is None else json_length
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text) <= len(body)):
        raise InvalidInput.of(JSON_LENGTH, f"expected the length of the JSON, within the body's {len(body)} bytes")
    request = validate(InferenceRequest, parse_json(checked(body[: int(text)])))
    rest = memoryview(body)[int(text) :]
    arrays: Arrays = {}
    for tensor in request.inputs:
        name, size = tensor.name, tensor.parameters.binary_data_size if tensor.parameters else None
        if name in arrays:
            raise InvalidInput.of(name, "given twice")
        if tensor.datatype not in DTYPES:
            raise InvalidInput.of(
                name, f"the datatype must be one of {', '.join(DTYPES)}", nearest(tensor.datatype, DTYPES)
            )
        dtype, count = np.dtype(DTYPES[tensor.datatype]).newbyteorder("<"), math.prod(tensor.shape)
        if (size is None) == (tensor.data is None):
            raise InvalidInput.of(name, "give either data or the parameter binary_data_size")
        if size is None:
            values = _from_json(tensor, dtype, count)
        elif size != count * dtype.itemsize:
            raise InvalidInput.of(name, f"its shape and datatype take {count * dtype.itemsize} bytes, not {size}")
        elif size > len(rest):
            raise InvalidInput.of(name, f"expected {size} bytes after the JSON, and only {len(rest)} are left")
        else:
            values, rest = np.frombuffer(rest[:size], dtype), rest[size:]
        if not np.isfinite(values).all():
            raise InvalidInput.of(name, "expected finite numbers, got NaN or infinity")
        try:
            arrays[name] = values.reshape(tensor.shape)
        except ValueError:  # a 0 beside huge sizes
            raise InvalidInput.of(name, "its shape is too large") from None
    if rest:
        raise InvalidInput.of(JSON_LENGTH, f"{len(rest)} bytes after the JSON belong to no input")
    return Received(request, arrays)


def _from_json(tensor: RequestInput, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    refusal = InvalidInput.of(tensor.name, f"expected its data to be numbers that fit {tensor.datatype}")
    try:
        items = np.array(tensor.data, object).ravel()  # as text, each item would take the room of the longest
        if not set(map(type, items)) <= {int, float, bool}:
            raise refusal
        with np.errstate(over="ignore"):
            values = items.astype(dtype)
    except (ValueError, OverflowError):
        raise refusal from None
    if dtype.kind != "f" and (values != items).any():
        raise refusal
    if len(values) != count:
        raise InvalidInput.of(tensor.name, f"its shape holds {count} numbers, and its data {len(values)}")
    return values


def write(request: InferenceRequest, arrays: Arrays, **fields: Any) -> Response:
    """The outputs that the request names, each in the form that it asks for."""
    all_binary = bool((request.parameters or {}).get("binary_data_output"))
    asked = {each.name: each.parameters and each.parameters.binary_data for each in request.outputs or ()}
    outputs, pieces = [], []
    for name, binary in (asked or dict.fromkeys(arrays)).items():
        if (array := arrays.get(name)) is None:
            raise InvalidInput.of(name, "the policy that answered has no such output")
        output: dict[str, Any] = {"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
        if all_binary if binary is None else binary:
            pieces.append(_bytes(array))
            output["parameters"] = {"binary_data_size": len(pieces[-1])}
        else:
            output["data"] = array.ravel().tolist()
        outputs.append(output)
    text = orjson.dumps(fields | ({} if request.id is None else {"id": request.id}) | {"outputs": outputs})
    if not pieces:
        return Response(text, media_type="application/json")
    return Response(b"".join([text, *pieces]), 200, {JSON_LENGTH: str(len(text))}, "application/octet-stream")


def _bytes(array: NDArray[Any]) -> bytes:
    if array.dtype != object:
        return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, array))
