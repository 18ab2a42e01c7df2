"""pgengine's own environments: their kwargs, checked, and what the kernels need to run them."""

from abc import abstractmethod
from typing import Annotated, Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import Field, model_validator

from pgengine.envs import finite
from pgengine.envs.compiled import Dynamics
from pgengine.envs.finite import Array, FiniteMDP
from pgengine.errors import InvalidInput
from pgengine.kernels import environments, textbook
from pgengine.validation import Model, real, validate, whole

Number = Annotated[float, real(ge=-1e30, le=1e30)]
Noise = Annotated[float, real(ge=0, le=1e30)]
Index = Annotated[int, whole(0, 100_000)]
Numbers = Annotated[tuple[Number, ...], Field(min_length=1)]
Table = Annotated[tuple[Numbers, ...], Field(min_length=1)]
_MOST_CONTEXT_ARMS = 10**7  # contexts × arms × contexts, the size of the bandit's table of transitions


class Definition(NamedTuple):
    dynamics: Dynamics
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    mdp: FiniteMDP | None = None


class Kwargs(Model):
    @abstractmethod
    def define(self) -> Definition: ...


def _array(name: str, value: Any, *shape: int | None) -> Array:
    """Nested lists as an array of this shape, where None is any length."""
    try:
        array = np.array(value, np.float64, ndmin=len(shape))
    except ValueError:
        raise InvalidInput.of(name, "its lists are of uneven length") from None
    expected = [found if wanted is None else wanted for wanted, found in zip(shape, array.shape, strict=True)]
    if list(array.shape) != expected:
        raise InvalidInput.of(name, f"expected shape {expected}, got {list(array.shape)}")
    return array


def _finite(mdp: FiniteMDP) -> Definition:
    states, actions = mdp.rewards.shape
    outcomes = np.concatenate([mdp.rewards[..., None], _cumulative(mdp.transitions)], axis=2)
    sizes = [states, actions, mdp.reward_noise]
    constants = np.concatenate([sizes, mdp.observations, mdp.terminal, _cumulative(mdp.start), outcomes.ravel()])
    seen = spaces.Discrete(int(mdp.observations.max()) + 1)
    return Definition(Dynamics(environments.FINITE, 1, 1, constants), seen, spaces.Discrete(actions), mdp)


def _cumulative(probabilities: Array) -> Array:
    sums = probabilities.cumsum(axis=-1)
    return np.where(sums[..., -1:] > 0, sums / np.maximum(sums[..., -1:], 1e-300), 1.0)  # ends at exactly 1


def _distributions(name: str, array: Array, unused: Any = False) -> Array:
    totals = array.sum(axis=-1, keepdims=True)
    # Loose enough for thirds typed as 0.333.
    wrong = ((abs(totals[..., 0] - 1) > 2e-3) | (array < 0).any(axis=-1)) & np.logical_not(unused)
    if wrong.any():
        place = tuple(np.argwhere(np.atleast_1d(wrong))[0][: array.ndim - 1])
        message = f"expected probabilities that are not negative and sum to 1; the sum is {totals[place].item():g}"
        raise InvalidInput.of(".".join([name, *map(str, place)]), message)
    return np.where(totals > 0, array / np.maximum(totals, 1e-300), 0.0)


class ShortCorridor(Kwargs):
    def define(self) -> Definition:
        return _finite(finite.short_corridor())


class AliasedGridworld(Kwargs):
    def define(self) -> Definition:
        return _finite(finite.aliased_gridworld())


class Bandit(Kwargs):
    means: Table = ((3.1, 3.3, 3.5, 3.7, 3.9, 4.1, 4.3, 4.5, 4.7, 4.9),)
    noise: Noise = 1.0

    @model_validator(mode="before")
    @classmethod
    def _one_context(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        means = kwargs.get("means")
        flat = isinstance(means, list | tuple | np.ndarray) and len(means) and np.isscalar(means[0])
        return kwargs | {"means": [means]} if flat else kwargs

    def define(self) -> Definition:
        means = _array("means", self.means, None, None)
        if means.size * len(means) > _MOST_CONTEXT_ARMS:
            raise InvalidInput.of("means", f"too large: contexts² × arms may be {_MOST_CONTEXT_ARMS:,} at most")
        return _finite(finite.bandit(means, self.noise))


class AccessControl(Kwargs):
    servers: Annotated[int, whole(1, 100)] = 10
    release_probability: Annotated[float, real(ge=0, le=1)] = 0.06
    priorities: Annotated[Numbers, Field(max_length=10)] = (1, 2, 4, 8)

    def define(self) -> Definition:
        return _finite(finite.access_control(self.servers, self.release_probability, self.priorities))


class UsersMDP(Kwargs):
    """With no kwargs at all, an example: stay or tour."""

    transitions: Annotated[tuple[Table, ...], Field(min_length=1)] | None = None
    rewards: Table | None = None
    start: Numbers | None = None
    terminal: tuple[Index, ...] = ()
    observations: tuple[Index, ...] | None = None
    reward_noise: Noise = 0.0

    def define(self) -> Definition:
        if self == UsersMDP():
            return _finite(finite.stay_or_tour())
        if self.transitions is None or self.rewards is None or self.start is None:
            missing = next(name for name, value in self if value is None)
            raise InvalidInput.of(missing, "required: a problem needs transitions, rewards and start")
        states = len(self.transitions)
        transitions = _array("transitions", self.transitions, states, None, states)
        if any(state >= states for state in self.terminal):
            raise InvalidInput.of("terminal", f"expected states from 0 to {states - 1}")
        terminal, start = np.isin(range(states), self.terminal), _array("start", self.start, states)
        if start[terminal].any():
            raise InvalidInput.of("start", "an episode cannot start in a terminal state")
        seen = range(states) if self.observations is None else self.observations
        mdp = FiniteMDP(
            _distributions("transitions", transitions, unused=terminal[:, None]),
            _array("rewards", self.rewards, *transitions.shape[:2]),
            _distributions("start", start),
            terminal,
            _array("observations", seen, states).astype(np.int64),
            self.reward_noise,
        )
        return _finite(mdp)


class RockPaperScissors(Kwargs):
    payoffs: Table = ((0, -1, 1), (1, 0, -1), (-1, 1, 0))

    def define(self) -> Definition:
        payoffs = _array("payoffs", self.payoffs, None, None)
        dynamics = Dynamics(environments.MATRIX_GAME, len(payoffs), 1, payoffs.ravel())
        return Definition(dynamics, spaces.Discrete(1), spaces.Discrete(len(payoffs)))


class LQR(Kwargs):
    A: Table = ((1.0,),)
    B: Table = ((1.0,),)
    Q: Table | None = None
    R: Table | None = None
    noise: Noise = 0.0

    @model_validator(mode="before")
    @classmethod
    def _as_matrices(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        """A number is a 1 × 1 matrix, and a flat list a column."""

        def matrix(value: Any) -> Any:
            rows = value if isinstance(value, list | tuple | np.ndarray) else [value]
            return [[row] if np.isscalar(row) else row for row in rows]

        return {
            name: matrix(value) if name in tuple("ABQR") and value is not None else value
            for name, value in kwargs.items()
        }

    def define(self) -> Definition:
        n = len(self.A)
        a, b = _array("A", self.A, n, n), _array("B", self.B, n, None)
        m = b.shape[1]
        q, r = _array("Q", self.Q or np.eye(n), n, n), _array("R", self.R or np.eye(m), m, m)
        dynamics = Dynamics(
            environments.REGULATOR, 2 * n, n, np.hstack([self.noise, *(part.ravel() for part in (a, b, q, r))])
        )
        states, controls = (spaces.Box(-np.inf, np.inf, (size,), np.float64) for size in (n, m))
        return Definition(dynamics, states, controls)


class Arm6DOF(Kwargs):
    tolerance: Annotated[float, real(gt=0, le=1)] = 0.05

    def define(self) -> Definition:
        dynamics = Dynamics(environments.ARM, 12, 18, np.array([self.tolerance]))
        return Definition(dynamics, spaces.Box(-2.5, 2.5, (18,)), spaces.Box(-1, 1, (textbook.JOINTS,)))


TEXTBOOK: dict[str, type[Kwargs]] = {
    "pgengine/ShortCorridor-v0": ShortCorridor,
    "pgengine/AliasedGridworld-v0": AliasedGridworld,
    "pgengine/RockPaperScissors-v0": RockPaperScissors,
    "pgengine/Bandit-v0": Bandit,
    "pgengine/AccessControl-v0": AccessControl,
    "pgengine/LQR-v0": LQR,
    "pgengine/Arm6DOF-v0": Arm6DOF,
    "pgengine/FiniteMDP-v0": UsersMDP,
}


def define(environment_id: str, kwargs: dict[str, Any]) -> Definition:
    try:
        return validate(TEXTBOOK[environment_id], kwargs).define()
    except InvalidInput as error:
        raise error.within("environment.kwargs") from None
