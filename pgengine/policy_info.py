"""What a policy file says about its weights, and the check that the two agree."""

import math

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from pgengine.distribution import Distribution, Squash
from pgengine.layout import Layout, feature_count, images
from pgengine.networks.architecture import Architecture, Team, parts
from pgengine.spaces import Space
from pgengine.state import State
from pgengine.validation import Model


class LogMark(Model):
    """A deployment's log, as far as some decision."""

    id: str
    deployment: str
    until: float
    """That decision's time, in Unix seconds."""


class PolicyInfo(Model):
    algorithm: str
    environment: str | None
    step: NonNegativeInt = 0
    observation_space: Space
    action_space: Space
    network: Architecture | Team
    frames: PositiveInt = 1
    """How many of the latest observations it sees at once."""
    masked: bool = False
    """Whether it was trained with action masks, so that its queries must have them too."""
    clip_obs: PositiveFloat | None
    """The limit on standardised observations; null if they are not standardised."""
    squash: Squash
    """What a tanh keeps within the bounds: a continuous action's sample, or its mean. The rest is clipped."""
    deterministic: bool = True
    """Whether a query that does not say gets the greedy action: true if that scored at least as well as sampling."""
    trained_on: tuple[LogMark, ...] = ()
    """The logs that it, or any policy that it started from, has learnt from. Estimates use only later decisions."""

    @property
    def remembers(self) -> bool:
        return self.frames > 1 or self.layout.memory > 0

    @property
    def layout(self) -> Layout:
        recurrence = parts(self.network)[0].recurrence
        return Layout(
            self.observation_space, self.action_space, self.frames, recurrence.memory if recurrence else 0, self.masked
        )


def check_consistent(info: PolicyInfo, arrays: State) -> None:
    """Anyone can recompute a checksum, and kernels check no bounds: every size must agree with every other."""
    network = info.network
    shapes = {name: array.shape for name, array in arrays.items()}
    columns = shapes.pop("encoder.moments", None)
    if shapes != {f"actor.{name}": slot.shape for name, slot in network.slots.items()}:
        raise ValueError("its weights do not have the shapes of its network")
    observations, actions, members = info.observation_space, info.action_space, parts(network)
    # The widths come first, as they bound what the other checks allocate.
    fits = (
        columns is not None
        and observations.width * info.frames <= math.prod(columns[:1])
        and actions.width <= sum(part.outputs for part in members)
        and columns == (info.layout.width, 4)
        and info.layout.seen == sum(part.inputs for part in members)
        and Distribution(actions).outputs == sum(part.outputs + part.constants for part in members)
        and (not info.masked or info.layout.masks > 0)
        and (network.dense or (len(members) == 1 and _images_fit(members[0], info)))
        and (len(members) == 1 or all(part.outputs == part.constants for part in members))
    )
    if not fits:
        raise ValueError("its network does not fit its spaces")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds NaN or infinity")


def _images_fit(network: Architecture, info: PolicyInfo) -> bool:
    found = tuple(image for *_, image in images(info.observation_space))
    expected = found, info.frames, feature_count(info.observation_space)
    return not network.images or (network.images, network.frames, network.frame_features) == expected
