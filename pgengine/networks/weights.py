"""Networks that are optimised together, in one flat array."""

import numpy as np

from pgengine.kernels.compile import Vector
from pgengine.networks.interface import Backend, Flat, Network
from pgengine.networks.mlp import Mlp
from pgengine.state import State, Stateful, prefixed


class Weights(Stateful):
    """Saved by name, so that a checkpoint depends on neither the backend nor the flat layout."""

    def __init__(self, backend: Backend, **mlps: Mlp) -> None:
        self.backend, self.mlps = backend, mlps
        self.spans, self.size = {}, 0
        for name, mlp in mlps.items():
            self.spans[name] = slice(self.size, self.size + mlp.size)
            self.size += mlp.size
        self.parameters, self.gradient = backend.zeros(self.size), backend.zeros(self.size)
        self.networks: dict[str, Network] = {
            name: backend.network(mlps[name], self.parameters[span], self.gradient[span])
            for name, span in self.spans.items()
        }

    def named(self, flat: Flat) -> State:
        """A copy, by name, of an array that is laid out as the parameters are."""
        return self.views(self.backend.read(flat))

    def assign(self, flat: Flat, named: State) -> None:
        values = np.zeros(self.size, np.float32)
        for name, view in self.views(values).items():
            view[...] = named[name].reshape(view.shape)
        self.backend.write(flat, values)

    def state_dict(self) -> State:
        return self.named(self.parameters)

    def load_state_dict(self, state: State) -> None:
        self.assign(self.parameters, state)

    def views(self, values: Vector) -> State:
        views: State = {}
        for name, span in self.spans.items():
            views |= prefixed(name, self.mlps[name].views(values[span]))
        return views


class Alongside(Stateful):
    """A vector with one entry for each of some weights, such as an eligibility trace, saved by their names."""

    def __init__(self, weights: Weights) -> None:
        self._weights, self.values = weights, np.zeros(weights.size, np.float32)

    def accumulate(self, decay: float, addition: Vector) -> Vector:
        self.values *= np.float32(decay)
        self.values += addition
        return self.values

    def state_dict(self) -> State:
        return self._weights.views(self.values)

    def load_state_dict(self, state: State) -> None:
        for name, view in self.state_dict().items():
            view[...] = state[name]
