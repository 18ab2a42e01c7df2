"""Saving and restoring whatever changes during training."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

State = dict[str, NDArray[Any]]


def prefixed(prefix: str, state: State) -> State:
    return {f"{prefix}.{name}": array for name, array in state.items()}


def section(prefix: str, state: State) -> State:
    return {name.removeprefix(f"{prefix}."): array for name, array in state.items() if name.startswith(f"{prefix}.")}


class Stateful:
    """Its state is the attributes that it and its bases list in `saved`: arrays, numbers, and other Stateful objects,
    alone or in a dict. None is passed over.

    The names are part of the checkpoint format.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> State:
        state: State = {}
        for name, value in self._saved_attributes():
            state |= prefixed(name, value.state_dict()) if isinstance(value, Stateful) else {name: np.asarray(value)}
        return state

    def load_state_dict(self, state: State) -> None:
        for name, value in self._saved_attributes():
            if isinstance(value, Stateful):
                value.load_state_dict(section(name, state))
            elif isinstance(value, np.ndarray):
                value[...] = state[name].reshape(value.shape)  # in place: kernels hold on to the array
            else:
                setattr(self, name, state[name].item())

    def _saved_attributes(self) -> list[tuple[str, Any]]:
        names = [name for base in type(self).__mro__ for name in vars(base).get("saved", ())]
        found = [(name, getattr(self, name)) for name in names]
        inner = [
            (f"{name}.{key}", item) for name, group in found if isinstance(group, dict) for key, item in group.items()
        ]
        return [(name, value) for name, value in found + inner if not isinstance(value, dict | None)]
