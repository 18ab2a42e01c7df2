"""All that turns an observation into an action. The same object is evaluated, saved and served."""

import math
import os
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from pgengine import archive
from pgengine.distribution import Distribution, Sample
from pgengine.errors import InvalidFile, InvalidInput
from pgengine.kernels.compile import Matrix64, Stream
from pgengine.kernels.distributions import GREEDY, SAMPLE
from pgengine.kernels.random import new_stream
from pgengine.networks.interface import Network
from pgengine.networks.mlp import Mlp
from pgengine.networks.on_kernels import KernelBackend
from pgengine.networks.weights import Weights
from pgengine.normalization import ObservationEncoder, feature_count
from pgengine.spaces import Space
from pgengine.state import State, Stateful
from pgengine.validation import Model, validate


class PolicyInfo(Model):
    algorithm: str
    environment: str | None
    step: NonNegativeInt = 0
    observation_space: Space
    action_space: Space
    network: Mlp
    clip_obs: PositiveFloat | None
    """The limit on standardised observations; null if they are not standardised."""
    squashed: bool
    """Whether continuous actions go through tanh; if not, they are clipped to their bounds."""
    deterministic: bool = True
    """Whether a query that does not say gets the greedy action: true if that scored at least as well as sampling."""


class Policy(Stateful):
    """`weights` holds a network named "actor"; a policy in training shares them with its algorithm."""

    saved = ("encoder",)

    def __init__(self, info: PolicyInfo, weights: Weights) -> None:
        self.info, self.weights = info, weights
        self.actor: Network = weights.networks["actor"]
        self.encoder = ObservationEncoder(info.observation_space, info.clip_obs)
        self.distribution = Distribution(info.action_space, info.squashed)
        self._stream = new_stream(None)

    def act(self, observation: Any, *, deterministic: bool | None = None, seed: int | None = None) -> Any:
        """An action to pass to the environment's `step`."""
        rows = self.info.observation_space.parse([observation], "observation")
        drawn = self.decide(rows, self.info.deterministic if deterministic is None else deterministic, seed)
        return self.info.action_space.unflatten(self.distribution.controls(drawn.actions)[0])

    def decide(self, observations: Matrix64, deterministic: bool, seed: int | None, bias: Any = None) -> Sample:
        """Draws actions for rows of observations. `bias` is added to the logits: −∞ masks an option."""
        outputs = self.actor.predict(self.encoder.encode(observations))
        if bias is not None:
            outputs[:, : self.distribution.logits] += bias
        stream: Stream = self._stream if seed is None or deterministic else new_stream(seed)
        drawn = self.distribution.sample(outputs, GREEDY if deterministic else SAMPLE, stream)
        if not math.isfinite(sum(drawn.log_probs.tolist()) + sum(drawn.actions.ravel().tolist())):
            raise InvalidInput.of("observation", "too large for this policy: its outputs overflow")
        return drawn

    def frozen(self, **changes: Any) -> "Policy":
        """A copy on the kernels that further training leaves alone, with `changes` to its info."""
        return self._assemble(self.info.model_copy(update=changes), self._arrays())

    @property
    def nbytes(self) -> int:
        """About how much memory a loaded copy takes."""
        network = self.info.network
        return 12 * network.size + 2048 * max(network.hidden, default=0) + 2 * self.encoder.moments.nbytes + 16_384

    def to_bytes(self) -> bytes:
        return archive.pack("policy", self.info.model_dump(mode="json"), self._arrays())

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.to_bytes())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, arrays = archive.unpack("policy", data)
        try:
            info = validate(PolicyInfo, header)
            _check_consistent(info, arrays)
        except (ValueError, OverflowError) as error:
            raise InvalidFile(f"the policy file does not hold a valid policy: {error}") from None
        return cls._assemble(info, arrays)

    def _arrays(self) -> State:
        actor = {name: array for name, array in self.weights.state_dict().items() if name.startswith("actor.")}
        return actor | self.state_dict()

    @classmethod
    def _assemble(cls, info: PolicyInfo, arrays: State) -> Self:
        policy = cls(info, Weights(KernelBackend(), actor=info.network))
        policy.weights.load_state_dict(arrays)
        policy.load_state_dict(arrays)
        return policy


def _check_consistent(info: PolicyInfo, arrays: State) -> None:
    """Anyone can recompute a checksum, and kernels check no bounds: every size must agree with every other."""
    network = info.network
    shapes = {name: array.shape for name, array in arrays.items()}
    columns = shapes.pop("encoder.moments", None)
    if shapes != {f"actor.{name}": slot.shape for name, slot in network.slots.items()}:
        raise ValueError("its weights do not have the shapes of its network")
    observations, actions = info.observation_space, info.action_space
    # The width comes first, as it bounds what the other checks allocate.
    fits = (
        columns == (observations.width, 4)
        and actions.width <= network.outputs
        and feature_count(observations) == network.inputs
        and Distribution(actions, info.squashed).outputs == network.outputs + network.constants
    )
    if not fits:
        raise ValueError("its network does not fit its spaces")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("it holds NaN or infinity")
