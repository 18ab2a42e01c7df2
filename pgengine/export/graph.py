"""Writing an ONNX graph one operator at a time. A value is its name; a NumPy array or a list becomes a constant."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pgengine.export.signature import Tensor

OPSET = 17


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        output = output or f"_{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, list(map(self._value, inputs)), [output], **attributes))
        return output

    def cast(self, value: str, dtype: str, output: str | None = None) -> str:
        return self("Cast", value, to=_type(dtype), output=output)

    def slice(self, value: str, start: int, stop: int, axis: int = 1) -> str:
        return self("Slice", value, [start], [stop], [axis])

    def join(self, values: Sequence[str]) -> str:
        return values[0] if len(values) == 1 else self("Concat", *values, axis=1)

    def pad(self, value: str, before: int, after: int, fill: np.generic) -> str:
        return self("Pad", value, [0, before, 0, after], fill)

    def reshape(self, value: str, *row_shape: int) -> str:
        return self("Reshape", value, [0, *row_shape])  # 0 keeps the batch's size

    def clip(self, value: str, low: Any, high: Any) -> str:
        """ONNX's own Clip takes only one bound for all columns."""
        return self("Min", self("Max", value, low), high)

    def require(self, condition: str, value: str, dtype: str, message: str) -> str:
        """`value`, where `condition` holds throughout. ONNX has no assertion, but an index out of range is an error,
        and runtimes report it with the node's name.
        """
        zero = self("Gather", np.zeros(1, dtype), self.cast(self("Not", condition), "int64"), name=message)
        return self("Add", value, zero)

    def model(self, inputs: Iterable[Tensor], outputs: Iterable[Tensor], **fields: Any) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, "policy", _declare(inputs), _declare(outputs), self._constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)], **fields)

    def _value(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"_constant{len(self._constants)}"))
        return self._constants[-1].name


def _type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declare(tensors: Iterable[Tensor]) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(name, _type(dtype), ["batch", *shape]) for name, dtype, shape in tensors]
