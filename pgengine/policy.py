"""All that turns an observation into an action. The same object is evaluated, saved and served."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from pgengine import archive
from pgengine.distribution import Distribution
from pgengine.errors import InvalidFile, InvalidInput
from pgengine.kernels.compile import Matrix, Matrix64, Stream, Vector, Vector64, View
from pgengine.kernels.distributions import GREEDY, SAMPLE
from pgengine.kernels.random import new_stream
from pgengine.masks import mask_bias
from pgengine.networks.architecture import parts
from pgengine.networks.backends import backend_for
from pgengine.networks.composed import Masked
from pgengine.networks.interface import Actor
from pgengine.networks.weights import Weights
from pgengine.normalization import ObservationEncoder
from pgengine.policy_info import PolicyInfo, check_consistent
from pgengine.state import State, Stateful
from pgengine.validation import validate

if TYPE_CHECKING:
    from pgengine.networks.on_torch import TorchNetwork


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
        self.remembers = info.remembers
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
            bias = self.mask_bias(None if action_mask is None else [action_mask])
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

    def mask_bias(self, masks: list[Any] | None) -> Matrix64 | None:
        if masks is None and self.info.masked:
            message = "required: this policy was trained with masks, and never learnt to avoid a forbidden action"
            raise InvalidInput.of("action_mask", message)
        if masks is None:
            return None
        # Infinite, so that no logit, however large, outweighs a mask.
        return np.where(mask_bias(self.info.action_space, masks, "action_mask"), -np.inf, 0.0)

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

    def pieces(self) -> archive.Pieces:
        return archive.pieces("policy", self.info.model_dump(mode="json"), self._arrays())

    def to_bytes(self) -> bytes:
        return b"".join(self.pieces())

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_bytes(self.to_bytes())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, arrays = archive.unpack("policy", data)
        try:
            info = validate(PolicyInfo, header)
            check_consistent(info, arrays)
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
