"""Networks that are optimised together, in one flat array."""

from typing import TYPE_CHECKING, cast

import numpy as np

from pgengine.kernels.compile import Vector
from pgengine.networks.architecture import Architecture, Team
from pgengine.networks.composed import TeamActor
from pgengine.networks.interface import Actor, Backend, Flat, Network
from pgengine.state import State, Stateful, prefixed

if TYPE_CHECKING:
    from pgengine.networks.on_torch import TorchNetwork


class Weights(Stateful):
    """Saved by name, so that a checkpoint depends on neither the backend nor the flat layout."""

    def __init__(self, backend: Backend, **architectures: Architecture | Team) -> None:
        self.backend, self.architectures = backend, architectures
        self.spans, self.size = {}, 0
        for name, architecture in architectures.items():
            self.spans[name] = slice(self.size, self.size + architecture.size)
            self.size += architecture.size
        self.parameters, self.gradient = backend.zeros(self.size), backend.zeros(self.size)
        self.networks: dict[str, Network] = {}
        for name, architecture in architectures.items():
            flats = self.parameters[self.spans[name]], self.gradient[self.spans[name]]
            if isinstance(architecture, Team):
                self._team = TeamActor(backend, architecture, *flats)
            elif architecture.borrows:
                self.networks[name] = cast("TorchNetwork", self.networks["actor"]).lend(architecture, *flats)
            else:
                self.networks[name] = backend.network(architecture, *flats)

    @property
    def actor(self) -> Actor:
        return self.networks.get("actor") or self._team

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
            views |= prefixed(name, self.architectures[name].views(values[span]))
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
