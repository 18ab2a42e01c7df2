"""The convolutional and recurrent parts of a network, which only torch runs."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pgengine.crew import DESKS
from pgengine.kernels.sharing import matmul
from pgengine.kernels.simd import STORE
from pgengine.networks.architecture import Architecture, Recurrence

# cuDNN wants its own layout of the weights. Copying so few costs less than giving up the one flat array.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
_WIDE, _TALL = 2**18, 32


class _Product(torch.autograd.Function):
    """a·b on the kernels."""

    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a, b)
        flipped = b.stride(1) != 1 and b.numel() > a.numel()  # the right side is copied unless its rows are contiguous
        left, right = (b.T, a.T) if flipped else (a, b)
        product = left.new_empty(len(left), right.shape[1])
        result = product.numpy()
        matmul(DESKS, left.detach().numpy(), right.detach().contiguous().numpy(), result, STORE, result)
        return product.T if flipped else product

    @staticmethod
    def backward(context: Any, d: Tensor) -> tuple[Tensor, Tensor]:
        a, b = context.saved_tensors
        return _multiply(d, b.T), _multiply(a.T, d)


_multiply: Callable[[Tensor, Tensor], Tensor] = _Product.apply


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """torch's BLAS leaves half of an AMD core unused, and the wide layer after convolutions is much of the work."""
    if weight.is_cpu and bias is not None and weight.numel() >= _WIDE and len(x) >= _TALL:
        return _multiply(x, weight.T) + bias
    return torch.nn.functional.linear(x, weight, bias)


def convolve(architecture: Architecture, weights: dict[str, Tensor], x: Tensor) -> Tensor:
    """Each image's convolutions, flattened, then all the other inputs."""
    end = architecture.frames * architecture.frame_features
    frames, parts, others, place = x[:, :end].reshape(len(x), architecture.frames, -1), [], [], 0
    for number, image in enumerate(architecture.images):
        others.append(frames[:, :, place : image.start].flatten(1))
        place = image.start + math.prod(image.shape)
        pixels = frames[:, :, image.start : place].detach().reshape(len(x), -1, *image.shape)
        pixels = (pixels if image.channels_first else pixels.permute(0, 1, 4, 2, 3)).flatten(1, 2)
        if image.channels_first:  # CPUs convolve fastest with the channels last in memory
            pixels = torch.stack(pixels.unbind(1), dim=3).permute(0, 3, 1, 2)
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        for layer, (_, _, stride, padding) in enumerate(image.convolutions):
            name = f"image{number}.{layer}"
            pixels = torch.conv2d(pixels, weights[f"{name}.weight"], weights[f"{name}.bias"], stride, padding).relu()
        parts.append(pixels.flatten(1))
    return torch.cat([*parts, *others, frames[:, :, place:].flatten(1), x[:, end:]], dim=1)


def step(recurrence: Recurrence, weights: dict[str, Tensor], x: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
    """As `recur`, where each row is a sequence of its own."""
    start, cell = torch.split(carried[:, : recurrence.memory], recurrence.size, 1), _cell(weights)
    memory = torch.lstm_cell(x, start, *cell) if recurrence.cell == "lstm" else (torch.gru_cell(x, start[0], *cell),)
    return memory[0], torch.cat(memory, dim=1)


def recur(recurrence: Recurrence, weights: dict[str, Tensor], x: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
    """The cell's output for each row, and its memory after each sequence.

    `carried` has rows of [memory before the step | tag]. Rows whose tags count up by one are steps of one sequence,
    wherever they lie in the batch: it starts from its first row's memory, and gradients flow back along it.
    """
    tags = carried[:, recurrence.memory].detach().cpu().numpy()
    order = tags.argsort(kind="stable")
    begins = np.diff(tags[order], prepend=-2) != 1
    sequence, step = np.empty((2, len(x)), np.int64)
    sequence[order] = begins.cumsum() - 1
    step[order] = np.arange(len(x)) - begins.nonzero()[0][sequence[order]]
    places = tuple(torch.as_tensor(index, device=x.device) for index in (step, sequence))
    padded = x.new_zeros(int(step.max()) + 1, int(begins.sum()), x.shape[1]).index_put(places, x)

    start = [
        part.contiguous() for part in torch.split(carried[order[begins], : recurrence.memory][None], recurrence.size, 2)
    ]
    # Biases, layers, dropout, training, both ways, batch first.
    cell, settings = _cell(weights), (True, 1, 0.0, torch.is_grad_enabled(), False, False)
    lstm = recurrence.cell == "lstm"
    outputs, *memory = (
        torch.lstm(padded, start, cell, *settings) if lstm else torch.gru(padded, start[0], cell, *settings)
    )
    return outputs[places], torch.cat(memory, dim=2)[0, places[1]]


def _cell(weights: dict[str, Tensor]) -> list[Tensor]:
    return [weights[f"cell.{side}.{part}"] for part in ("weight", "bias") for side in ("input", "memory")]
