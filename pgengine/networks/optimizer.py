"""Gradient ascent with clipping, on any backend."""

import math
from typing import Literal

from pgengine.errors import Diverged
from pgengine.networks.weights import Weights
from pgengine.progress import tick
from pgengine.state import State, Stateful, prefixed, section

Method = Literal["adam", "rmsprop", "sgd"]
_MOMENTS = {"adam": ("mean", "square"), "rmsprop": ("square",), "sgd": ()}


class Optimizer(Stateful):
    saved = ("count",)

    def __init__(self, weights: Weights, method: Method, max_grad_norm: float | None, epsilon: float) -> None:
        self.weights, self.method, self.epsilon = weights, method, epsilon
        self.max_norm = max_grad_norm or math.inf
        self.moments = {name: weights.backend.zeros(weights.size) for name in _MOMENTS[method]}
        self.count = 0

    def step(self, rate: float) -> float:
        """Moves the weights up their gradient, and returns its norm before clipping."""
        backend, parameters, gradient = self.weights.backend, self.weights.parameters, self.weights.gradient
        norm = backend.norm(gradient)
        if not math.isfinite(norm):
            spans = self.weights.spans
            broken = [name for name in spans if not math.isfinite(backend.norm(gradient[spans[name]]))]
            raise Diverged(f"gradient of the {' and the '.join(broken or spans)}".replace("_", " "))
        scale = self.max_norm / norm if norm > self.max_norm else 1.0
        self.count += 1
        if self.method == "adam":
            mean, square = self.moments.values()
            backend.adam(parameters, gradient, mean, square, scale, rate, self.count, 0.9, 0.999, self.epsilon)
        elif self.method == "rmsprop":
            backend.rmsprop(parameters, gradient, self.moments["square"], scale, rate, 0.99, self.epsilon)
        else:
            backend.sgd(parameters, gradient, scale * rate)
        tick()
        return norm

    def state_dict(self) -> State:
        state = super().state_dict()
        for name, flat in self.moments.items():
            state |= prefixed(name, self.weights.named(flat))
        return state

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        for name, flat in self.moments.items():
            self.weights.assign(flat, section(name, state))
