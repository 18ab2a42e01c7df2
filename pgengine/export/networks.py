"""An actor's forward pass as ONNX operators. Written out, it needs neither torch nor the seconds of its tracing."""

import math

import numpy as np

from pgengine.export.graph import Graph
from pgengine.networks.architecture import Architecture, Recurrence, Team
from pgengine.state import State, section


def actor(g: Graph, network: Architecture | Team, weights: State, features: str) -> tuple[str, str | None]:
    """The outputs, and any recurrent memory after the step."""
    if isinstance(network, Architecture):
        return _network(g, network, weights, features)
    means, log_stds, start = [], [], 0
    for number, member in enumerate(network.members):
        own = g.slice(features, start, start := start + member.inputs)
        outputs, _ = _network(g, member, section(str(number), weights), own)
        means.append(g.slice(outputs, 0, member.outputs))
        log_stds.append(g.slice(outputs, member.outputs, 2 * member.outputs))
    return g.join(means + log_stds), None


def _network(g: Graph, shape: Architecture, weights: State, features: str) -> tuple[str, str | None]:
    x, memory = features, None
    if shape.recurrence:
        x, memory = g.slice(x, 0, shape.inputs), g.slice(x, shape.inputs, shape.inputs + shape.recurrence.memory)
    if shape.images:
        x = _convolve(g, shape, weights, x)
    if shape.recurrence and memory:
        x, memory = _recur(g, shape.recurrence, weights, x, memory)
    for layer in range(len(shape.widths)):
        x = _linear(g, section(str(layer), weights), g(shape.activation.title(), x) if layer else x)
    if shape.constants:
        x = g("Add", g.pad(x, 0, shape.constants, np.float32(0)), np.pad(weights["constants"], (shape.outputs, 0)))
    return x, memory


def _linear(g: Graph, layer: State, x: str) -> str:
    weight = layer["weight"]
    return g("Gemm", x, weight, layer.get("bias", np.zeros_like(weight[:, 0])), transB=1)


def _convolve(g: Graph, shape: Architecture, weights: State, x: str) -> str:
    frames, parts, others, place = g.reshape(x, shape.frames, shape.frame_features), [], [], 0
    for number, image in enumerate(shape.images):
        others.append((place, image.start))
        place = image.start + math.prod(image.shape)
        pixels = g.reshape(g.slice(frames, image.start, place, axis=2), shape.frames, *image.shape)
        pixels = pixels if image.channels_first else g("Transpose", pixels, perm=[0, 1, 4, 2, 3])
        pixels = g.reshape(pixels, shape.frames * math.prod(image.shape) // math.prod(image.sides), *image.sides)
        for depth, (_, _, stride, padding) in enumerate(image.convolutions):
            layer = section(f"image{number}.{depth}", weights)
            pixels = g("Conv", pixels, layer["weight"], layer["bias"], strides=[stride] * 2, pads=[padding] * 4)
            pixels = g("Relu", pixels)
        parts.append(pixels)
    parts += [g.slice(frames, *span, axis=2) for span in (*others, (place, shape.frame_features)) if span[0] < span[1]]
    return g.join([g("Flatten", part) for part in parts])


def _recur(g: Graph, recurrence: Recurrence, weights: State, x: str, memory: str) -> tuple[str, str]:
    """One step, with the gates in torch's order."""

    def split(value: str, count: int) -> list[str]:
        return [g.slice(value, part * recurrence.size, (part + 1) * recurrence.size) for part in range(count)]

    lstm = recurrence.cell == "lstm"
    hidden, *cell = split(memory, 1 + lstm)
    from_input = _linear(g, section("cell.input", weights), x)
    from_memory = _linear(g, section("cell.memory", weights), hidden)
    sums = g("Add", from_input, from_memory)
    if lstm:
        admit, keep, new, emit = map(g, ("Sigmoid", "Sigmoid", "Tanh", "Sigmoid"), split(sums, 4))
        kept = g("Add", g("Mul", keep, *cell), g("Mul", admit, new))
        hidden = g("Mul", emit, g("Tanh", kept))
        return hidden, g.join([hidden, kept])
    reset, keep = split(g("Sigmoid", sums), 2)
    fresh, old = (g.slice(part, 2 * recurrence.size, 3 * recurrence.size) for part in (from_input, from_memory))
    new = g("Tanh", g("Add", fresh, g("Mul", reset, old)))
    hidden = g("Add", new, g("Mul", keep, g("Sub", hidden, new)))
    return hidden, hidden
