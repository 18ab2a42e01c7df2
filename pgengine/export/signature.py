"""A policy's inputs and outputs as named tensors, the same in an ONNX graph and in the Open Inference Protocol."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pgengine.policy_info import PolicyInfo
from pgengine.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    """Of one row. The batch's dimension comes before it."""


class Signature:
    def __init__(self, info: PolicyInfo) -> None:
        self.info = info
        self.observations = dict(leaves(info.observation_space, "observation"))
        self.actions = dict(leaves(info.action_space, "action"))
        choices, state = info.action_space.columns.choices, info.layout.state
        options, remembered = int(choices.sum()), state.stop - state.start
        self.mask = Tensor("action_mask", "bool", (options,)) if options else None
        self.state = Tensor("state", "float64", (1 + remembered,)) if remembered else None
        """How many numbers are remembered, then those numbers. So zeros start an episode."""
        self.noise = Tensor("noise", "float32", (len(choices),))
        self.outputs = [*self.actions, Tensor("log_prob", "float32", ())]
        if choices.all():
            self.outputs.append(Tensor("probabilities", "float32", (options,)))
        if self.state:
            self.outputs.append(self.state._replace(name="next_state"))
        self.outputs_width = sum(math.prod(tensor.shape) for tensor in self.outputs)

    def inputs(self, action_mask: bool = False) -> list[Tensor]:
        """A policy that was trained with masks always takes one."""
        mask = self.mask if action_mask or self.info.masked else None
        return [*self.observations, *filter(None, (mask, self.state))]


def branches(space: Tuple | Dict, name: str) -> Iterator[tuple[int | str, Space, str]]:
    """Each part's index or key, its space, and its name."""
    keys: Sequence[int | str] = space.keys if isinstance(space, Dict) else range(len(space.spaces))
    for key, part in zip(keys, space.spaces, strict=True):
        # Escaped, so that the key "a.b" and the key "b" within "a" have different names.
        yield key, part, f"{name}.{str(key).replace('%', '%25').replace('.', '%2E')}"


def leaves(space: Space, name: str) -> Iterator[tuple[Tensor, Box | Discrete | MultiDiscrete | MultiBinary]]:
    """A tensor for each array in the space's values, in the order of their columns, typed as Gymnasium has it."""
    if isinstance(space, Tuple | Dict):
        for _, part, inner in branches(space, name):
            yield from leaves(part, inner)
    else:
        dtype = space.dtype if isinstance(space, Box) else "int8" if isinstance(space, MultiBinary) else "int64"
        yield Tensor(name, dtype, getattr(space, "shape", ())), space
