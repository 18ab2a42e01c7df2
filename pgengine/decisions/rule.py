"""How a deployment that logs draws its actions, and with what probability."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.decisions import options
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Ints, Matrix64, Vector64
from pgengine.layout import feature_count
from pgengine.networks.backends import backend_for
from pgengine.networks.weights import Weights
from pgengine.policy import Policy
from pgengine.policy_info import PolicyInfo
from pgengine.spaces import Space
from pgengine.state import prefixed
from pgengine.task import Spaces, Task
from pgengine.validation import Model, real

Reward = Annotated[float, real(ge=-1e15, le=1e15)]
_Seconds = Annotated[float, real(gt=0, le=366 * 86_400)]
_MOST_ACTIONS = 1e30  # so that a propensity is never rounded to 0
_MOST_UNIFORM_INPUTS_AND_OUTPUTS = 25_000


class Logging(Model):
    exploration: Annotated[float, real(ge=0.001, le=1)] = 0.05
    """The share of decisions that are drawn uniformly from the allowed actions."""
    reward_wait_seconds: _Seconds = 600
    """How long a decision waits for rewards before it is settled. In an episode, this counts from the episode's end."""
    default_reward: Reward = 0
    """What a decision earns if no reward comes in time."""
    episode_seconds: _Seconds = 3600
    """How long after its first decision an episode ends. Its key then starts a new one."""


class Drawn(NamedTuple):
    actions: Matrix64
    propensities: Vector64
    probabilities: Matrix64
    """Of each option, under the whole rule."""
    arms: Ints
    """Which policy each decision fell to, whether or not it then explored."""


def draw(
    choices: Ints,
    arms: Sequence[Matrix64],
    shares: Sequence[float],
    exploration: float,
    allowed: Matrix64,
    rng: np.random.Generator,
) -> Drawn:
    """From p(a) = (1 − ε)·Σₖ shareₖ·πₖ(a) + ε·uniform(a), given each policy's probabilities of the options.

    With several choices, the mixture is of whole actions: it is not the product of its options' probabilities.
    """
    n, parts = len(allowed), np.array([*arms, allowed])
    parts /= options.totals(choices, parts)
    weights = np.array([*((1 - exploration) * share for share in shares), exploration])
    fell_to = np.cumsum(shares[:-1]).searchsorted(rng.random(n), side="right")
    played = parts[np.where(rng.random(n) < exploration, len(arms), fell_to), np.arange(n)]
    # Of exponential clocks with rates p, each rings first with probability p.
    actions = options.highest(choices, played / rng.standard_exponential(played.shape))
    propensities = weights @ parts[:, *options.places(choices, actions)].prod(axis=2)
    return Drawn(actions, propensities, np.einsum("k,kij->ij", weights, parts), fell_to)


def unloggable(action_space: Space, policy: PolicyInfo | None = None) -> str | None:
    """Why such decisions have no propensity that one row of a log could hold, if so."""
    choices = action_space.columns.choices
    if not choices.all():
        return "logged decisions need discrete actions; offer a continuous one as a list of levels"
    if np.log(choices).sum() > np.log(_MOST_ACTIONS):
        return f"logged decisions can have at most {_MOST_ACTIONS:g} combinations of choices"
    if policy and policy.remembers:
        return "logged decisions need a policy without memory or stacked frames"
    return None


def uniform(spaces: Spaces) -> Policy:
    """A network of the usual shape whose last layer is 0, so that training can go on from it."""
    if reason := unloggable(spaces.action_space):
        raise InvalidInput.of("action_space", reason)
    inputs, outputs = feature_count(spaces.observation_space), feature_count(spaces.action_space)
    if inputs + outputs > _MOST_UNIFORM_INPUTS_AND_OUTPUTS:
        message = f"the spaces have {inputs + outputs:,} numbers and options; at most"
        field = "observation_space" if inputs > outputs else "action_space"
        raise InvalidInput.of(field, f"{message} {_MOST_UNIFORM_INPUTS_AND_OUTPUTS:,} fit")
    hp, task = Hyperparameters(cnn=False), Task(None, spaces.observation_space, spaces.action_space, None)
    network = hp.network("pi", task, outputs)
    weights = Weights(backend_for("cpu", on_torch=False), actor=network)
    weights.load_state_dict(prefixed("actor", network.initial_weights(np.random.default_rng(0), head_gain=0)))
    info = PolicyInfo(
        algorithm="uniform",
        environment=None,
        observation_space=task.observation_space,
        action_space=task.action_space,
        network=network,
        clip_obs=hp.clip_obs,
        squash="none",
        deterministic=False,
    )
    return Policy(info, weights)
