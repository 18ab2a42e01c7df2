"""Action queries in JSON. Every way of serving a policy goes through `answer`, so all give the same answers."""

import base64
from typing import Annotated, Any, NotRequired, Protocol, TypeVar

import numpy as np
from pydantic import Discriminator, Field, StrictBool, Tag
from typing_extensions import TypedDict

from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix64, Vector64
from pgengine.policy import Policy
from pgengine.spaces import Agents, Space
from pgengine.validation import Model, Seed, nearest

MAX_BATCH = 10**6  # a server has a setting below this
# Bounds a query's time and memory where observations are small but their one-hot features or the outputs are not.
MAX_BATCH_VALUES = 50_000_000
_Key = Annotated[str, Field(min_length=1, max_length=200)]
_Text = TypeVar("_Text")
_OneOrEach = Annotated[
    Annotated[_Text, Tag("<one>")] | Annotated[list[_Text | None], Tag("<each>")],
    Discriminator(lambda value: "<each>" if isinstance(value, list | tuple) else "<one>"),
]


class Observed(Protocol):
    """A query, or a simulator's step."""

    @property
    def observation(self) -> Any: ...

    @property
    def observations(self) -> list[Any] | None: ...


class Query(Model):
    """Either `observation` or `observations`."""

    observation: Any = Field(default=None, examples=[[0.0, 0.1, 0.0, -0.1]])
    """One observation, in the environment's own units."""
    observations: list[Any] | None = Field(default=None, min_length=1, max_length=MAX_BATCH)
    """A batch of observations."""
    deterministic: StrictBool | None = None
    """True for the likeliest action, false to sample; by default, whichever scored better."""
    seed: Seed | None = None
    """Makes sampling repeatable."""
    action_mask: list[Any] | dict[str, Any] | None = None
    """For discrete actions: 1 or true for each allowed option, 0 or false for the rest. A batch has one mask a row."""
    state: _OneOrEach[str] | None = None
    """For a recurrent or frame-stacking policy: the `state` of the episode's last answer, or nothing at its start.
    A batch has a list, with null for each episode that starts."""
    agent: str | None = None
    """For a team's policy: whose observation this is. Without it, observations and actions have a key for each."""
    episode: _OneOrEach[_Key] | None = None
    """For a deployment that logs: any key, such as a session's, that chains decisions. A batch may have one a row."""


class Answer(TypedDict):
    """`action` and `log_prob` answer one observation; `actions` and `log_probs` a batch."""

    action: NotRequired[Any]
    log_prob: NotRequired[float | None]
    actions: NotRequired[list[Any]]
    log_probs: NotRequired[list[float | None]]
    probabilities: list[float] | list[list[float]] | None
    deterministic: bool
    state: NotRequired[str | list[str]]
    propensity: NotRequired[float]
    propensities: NotRequired[list[float]]


def answer(policy: Policy, query: Query) -> Answer:
    info, distribution = policy.info, policy.distribution
    batch = batch_size(query)
    rows = _parse(policy, info.observation_space, query) if query.agent is None else _parse_agents(policy, query)
    bias = policy.mask_bias(mask_list(query))
    states = () if query.state is None else _parse_states(policy, query)
    deterministic = info.deterministic if query.deterministic is None else query.deterministic

    drawn = policy.decide(rows, deterministic, query.seed, bias, states)
    actions = info.action_space.dump(distribution.controls(drawn.actions))
    log_probs = (drawn.log_probs - distribution.log_volume if distribution.log_volume else drawn.log_probs).tolist()
    if query.agent is not None:
        actions, log_probs = [action[query.agent] for action in actions], [None] * len(actions)
    probabilities = None if distribution.gaussians else drawn.probabilities.tolist()
    reply: Answer
    if batch is None:
        first = probabilities and probabilities[0]
        reply = {"action": actions[0], "log_prob": log_probs[0], "probabilities": first, "deterministic": deterministic}
    else:
        reply = {
            "actions": actions,
            "log_probs": log_probs,
            "probabilities": probabilities,
            "deterministic": deterministic,
        }
    if drawn.states is not None:
        texts = [base64.b64encode(state.astype("<f8").tobytes()).decode() for state in drawn.states]
        reply["state"] = texts[0] if batch is None else texts
    return reply


def batch_size(query: Observed) -> int | None:
    """None for one observation."""
    if (query.observations is None) == (query.observation is None):
        raise InvalidInput.of("observation", "give either observation or observations")
    return None if query.observations is None else len(query.observations)


def mask_list(query: Query) -> list[Any] | None:
    masks = query.action_mask
    if masks is None or query.observations is None:
        return None if masks is None else [masks]
    if not isinstance(masks, list) or len(masks) != len(query.observations):
        message = f"expected a list of {len(query.observations)} masks, one for each observation"
        raise InvalidInput.of("action_mask", message)
    return masks


def state_list(query: Query) -> list[str | None]:
    batch, given = batch_size(query), query.state
    if given is None:
        return [None] * (batch or 1)
    if isinstance(given, str) != (batch is None) or (batch and len(given) != batch):
        raise InvalidInput.of("state", "expected a string for one observation, and a list as long as a batch")
    return [given] if isinstance(given, str) else given


def observation_rows(space: Space, query: Observed, values_per_row: int) -> Matrix64:
    if query.observations is None:
        return space.parse([query.observation], "observation")
    most = max(1, MAX_BATCH_VALUES // values_per_row)
    if len(query.observations) > most:
        raise InvalidInput.of("observations", f"this policy takes at most {most} observations at once")
    try:
        return space.parse(query.observations, "observations")
    except InvalidInput:
        for index, observation in enumerate(query.observations):  # the slow way, to name the row
            space.parse([observation], f"observations.{index}")
        raise


def _parse(policy: Policy, space: Space, query: Query) -> Matrix64:
    return observation_rows(space, query, policy.encoder.features + policy.distribution.outputs)


def _parse_agents(policy: Policy, query: Query) -> Matrix64:
    """One agent's observations. Its actor reads no others, so they are left 0."""
    team = policy.info.observation_space
    if not isinstance(team, Agents):
        raise InvalidInput.of("agent", "this policy has only one")
    if query.agent not in team.keys:
        raise InvalidInput.of("agent", f"expected one of {', '.join(team.keys)}", nearest(query.agent or "", team.keys))
    index = team.keys.index(query.agent)
    rows, start = _parse(policy, team.spaces[index], query), sum(space.width for space in team.spaces[:index])
    return np.pad(rows, ((0, 0), (start, team.width - start - rows.shape[1])))


def _parse_states(policy: Policy, query: Query) -> list[Vector64 | None]:
    if not policy.remembers:
        raise InvalidInput.of("state", "this policy remembers nothing, so it takes none")
    texts, size = state_list(query), policy.layout.state.stop - policy.layout.state.start
    try:
        return [
            None if text is None else np.asarray_chkfinite(np.frombuffer(base64.b64decode(text), "<f8").reshape(size))
            for text in texts
        ]
    except ValueError:
        raise InvalidInput.of("state", "not a state that this policy gave") from None
