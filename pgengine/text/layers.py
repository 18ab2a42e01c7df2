"""Quicker stand-ins for some of a model's layers. They compute the same functions."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.cache_utils import DynamicLayer
from transformers.pytorch_utils import Conv1D

_SMALLEST_WEIGHT = 2**16  # below it, a call costs more than its arithmetic


def _times(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows·weightᵀ + bias. With the few rows of decoding, oneDNN is up to twice as quick as torch's BLAS."""
    if rows.is_cpu and torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return product
    return nn.functional.linear(rows, weight, bias)


class _Affine(torch.autograd.Function):
    """Adds to the weight's gradient in place, where autograd would first make a copy as large as the weight."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        context.save_for_backward(inputs if weight.requires_grad else None)
        context.weight, context.transposed = weight, transposed
        return _times(inputs, weight.T if transposed else weight, bias)

    @staticmethod
    def backward(context: Any, d_outputs: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        (inputs,), weight, needs = context.saved_tensors, context.weight, context.needs_input_grad
        rows = d_outputs.flatten(0, -2)
        if needs[1]:
            inputs = inputs.flatten(0, -2)
            weight.grad.addmm_(*((inputs.T, rows) if context.transposed else (rows.T, inputs)))
        d_inputs = _times(d_outputs, weight if context.transposed else weight.T) if needs[0] else None
        return d_inputs, None, rows.sum(0) if needs[2] else None, None


def _affine(layer: nn.Linear | Conv1D, inputs: Tensor) -> Tensor:
    outputs: Tensor = _Affine.apply(inputs, layer.weight, layer.bias, isinstance(layer, Conv1D))  # type: ignore[no-untyped-call]
    return outputs


class _Linear(nn.Linear):
    forward = _affine  # type: ignore[assignment]


class _Conv1D(Conv1D):
    forward = _affine


class _Gelu(NewGELUActivation):
    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.gelu(input, approximate="tanh")


def quicken(model: nn.Module) -> None:
    """Any weight that is then trained must have its `grad` allocated."""
    for module in model.modules():
        if type(module) in (nn.Linear, Conv1D) and module.weight.numel() >= _SMALLEST_WEIGHT:  # type: ignore[operator]
            module.__class__ = _Linear if type(module) is nn.Linear else _Conv1D
        elif type(module) is NewGELUActivation:
            module.__class__ = _Gelu
        elif isinstance(module, nn.Embedding):
            module.sparse = True


class _RoomyLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    """Appends in place, where its base copies all keys and values for each token."""

    keys: Tensor
    values: Tensor
    room: list[Tensor]

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        used = self.keys.shape[2]
        if self.keys._base is not self.room[0] or used == self.room[0].shape[2]:  # rows were dropped, or it is full
            self.room = [nn.functional.pad(each, (0, 0, 0, 16)) for each in (self.keys, self.values)]
        for room, states in zip(self.room, (key_states, value_states), strict=True):
            room[:, :, used : used + 1] = states
        self.keys, self.values = (room[:, :, : used + 1] for room in self.room)
        return self.keys, self.values


def make_room(cache: Any) -> None:
    """For a cache that from now on grows by one token at a time, with no gradient."""
    for layer in getattr(cache, "self_attention_cache", cache).layers:
        if type(layer) is DynamicLayer and layer.is_initialized:
            layer.__class__, layer.room = _RoomyLayer, [layer.keys]  # type: ignore[attr-defined]
