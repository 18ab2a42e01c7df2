"""The convolutional and recurrent parts of a network, which only torch runs."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from pgengine.networks.architecture import Architecture, Recurrence

# cuDNN wants its own layout of the weights. Copying so few costs less than giving up the one flat array.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


def convolve(architecture: Architecture, weights: dict[str, Tensor], x: Tensor) -> Tensor:
    """Each image's convolutions, flattened, then all the other inputs."""
    end = architecture.frames * architecture.frame_features
    frames, parts, others, place = x[:, :end].reshape(len(x), architecture.frames, -1), [], [], 0
    for number, image in enumerate(architecture.images):
        others.append(frames[:, :, place : image.start].flatten(1))
        place = image.start + math.prod(image.shape)
        pixels = frames[:, :, image.start : place].reshape(len(x), -1, *image.shape)
        pixels = (pixels if image.channels_first else pixels.permute(0, 1, 4, 2, 3)).flatten(1, 2)
        pixels = pixels.detach().contiguous(memory_format=torch.channels_last)  # the order that CPUs convolve fastest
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
