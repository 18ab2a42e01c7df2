"""All that turns an observation into an action. The same object is evaluated, saved and served."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from pgengine import archive
from pgengine.distribution import Distribution, Squash, flat_mask
from pgengine.errors import InvalidFile, InvalidInput
from pgengine.kernels.compile import Matrix, Matrix64, Stream, Vector, Vector64, View
from pgengine.kernels.distributions import GREEDY, SAMPLE
from pgengine.kernels.random import new_stream
from pgengine.layout import Layout, feature_count, images
from pgengine.networks.architecture import Architecture, Team, parts
from pgengine.networks.backends import backend_for
from pgengine.networks.composed import Masked
from pgengine.networks.interface import Actor
from pgengine.networks.weights import Weights
from pgengine.normalization import ObservationEncoder
from pgengine.spaces import Space
from pgengine.state import State, Stateful
from pgengine.validation import Model, validate

if TYPE_CHECKING:
    from pgengine.networks.on_torch import TorchNetwork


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
    """Whether it was trained with action masks, so that its queries should have them too."""
    clip_obs: PositiveFloat | None
    """The limit on standardised observations; null if they are not standardised."""
    squash: Squash
    """What a tanh keeps within the bounds: a continuous action's sample, or its mean. The rest is clipped."""
    deterministic: bool = True
    """Whether a query that does not say gets the greedy action: true if that scored at least as well as sampling."""

    @property
    def layout(self) -> Layout:
        recurrence = parts(self.network)[0].recurrence
        return Layout(
            self.observation_space, self.action_space, self.frames, recurrence.memory if recurrence else 0, self.masked
        )


class Decision(NamedTuple):
    actions: Matrix
    log_probs: Vector
    probabilities: Matrix
    states: Matrix64 | None
    """What each episode's next step must be given, if the policy remembers anything."""


class Policy(Stateful):
    """`weights` holds a network named "actor"; a policy in training shares them with its algorithm."""

    saved = ("encoder",)

    def __init__(self, info: PolicyInfo, weights: Weights) -> None:
        self.info, self.weights, self.layout = info, weights, info.layout
        self.actor: Actor = Masked(weights.actor, self.layout.masks) if info.masked else weights.actor
        self.encoder = ObservationEncoder(self.layout, info.clip_obs)
        self.distribution = Distribution(info.action_space, info.squash)
        self.remembers = info.frames > 1 or self.layout.memory > 0
        self._widened, self._stream = self.layout.width > info.observation_space.width, new_stream(None)

    def act(self, observation: Any, **options: Any) -> Any:
        """An action to pass to the environment's `step`. The options are `deterministic`, `seed` and `action_mask`."""
        if self.remembers:
            raise InvalidInput.of("observation", "this policy remembers: call act = policy.episode() for each episode")
        return self.episode()(observation, **options)

    def episode(self) -> Callable[..., Any]:
        """An `act` for one episode, which keeps the policy's memory from each call to the next."""
        state: Vector64 | None = None

        def act(
            observation: Any, *, deterministic: bool | None = None, seed: int | None = None, action_mask: Any = None
        ) -> Any:
            nonlocal state
            rows = self.info.observation_space.parse([observation], "observation")
            bias = None if action_mask is None else self.distribution.mask_bias(flat_mask(action_mask), None)
            drawn = self.decide(
                rows, self.info.deterministic if deterministic is None else deterministic, seed, bias, [state]
            )
            state = None if drawn.states is None else drawn.states[0]
            return self.info.action_space.unflatten(self.distribution.controls(drawn.actions)[0])

        return act

    def decide(
        self,
        observations: Matrix64,
        deterministic: bool,
        seed: int | None,
        bias: Matrix64 | None = None,
        states: Sequence[Vector64 | None] = (),
    ) -> Decision:
        """Draws actions for observations. `bias` is added to the logits; a row with no state starts an episode."""
        rows = self.layout.begin(observations) if self._widened else observations
        for row, state in enumerate(states):
            if state is not None:
                rows[row, self.layout.state] = state
        outputs, memory = self.outputs(self.encoder.encode(rows))
        if bias is not None:
            outputs[:, : self.distribution.logits] += bias
        stream: Stream = self._stream if seed is None or deterministic else new_stream(seed)
        drawn = self.distribution.sample(outputs, GREEDY if deterministic else SAMPLE, stream)
        if not math.isfinite(sum(drawn.log_probs.tolist()) + sum(drawn.actions.ravel().tolist())):
            raise InvalidInput.of("observation", "too large for this policy: its outputs overflow")
        return Decision(*drawn, self.layout.hand_on(rows, memory) if self.remembers else None)

    def outputs(self, features: Matrix) -> tuple[Matrix, Matrix | None]:
        """For one step of each row's episode, with the recurrent memory after it."""
        if not self.layout.memory:
            return self.actor.predict(features), None
        outputs, memory = cast("TorchNetwork", self.weights.actor).step(features)
        return self.mask(outputs, features), memory

    def mask(self, outputs: Matrix, features: View) -> Matrix:
        return self.actor.mask(outputs, features) if isinstance(self.actor, Masked) else outputs

    def frozen(self, **changes: Any) -> "Policy":
        """A copy on the CPU that further training leaves alone, with `changes` to its info."""
        return self._assemble(self.info.model_copy(update=changes), self._arrays())

    @property
    def nbytes(self) -> int:
        """About how much memory a loaded copy takes."""
        widest = sum(max(part.hidden, default=0) for part in parts(self.info.network))
        return 12 * self.info.network.size + 2048 * widest + 2 * self.encoder.moments.nbytes + 16_384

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
        policy = cls(info, Weights(backend_for("cpu", on_torch=not info.network.dense), actor=info.network))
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
