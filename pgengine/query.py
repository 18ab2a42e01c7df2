"""Action queries in JSON. Every way of serving a policy goes through `answer`, so all give the same answers."""

from typing import Any, NotRequired

import numpy as np
from pydantic import Field, StrictBool
from typing_extensions import TypedDict

from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix64
from pgengine.policy import Policy
from pgengine.spaces import MultiBinary
from pgengine.validation import Model, Seed

MAX_BATCH = 100_000
# Bounds a query's time and memory where observations are small but their one-hot features or the outputs are not.
MAX_BATCH_VALUES = 50_000_000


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
    action_mask: list[Any] | None = None
    """For discrete actions: 1 or true for each allowed option, 0 or false for the rest. A batch has one mask a row."""
    state: None = None
    """A recurrent policy's memory. A feed-forward policy takes none."""


class Answer(TypedDict):
    """`action` and `log_prob` answer one observation; `actions` and `log_probs` a batch."""

    action: NotRequired[Any]
    log_prob: NotRequired[float]
    actions: NotRequired[list[Any]]
    log_probs: NotRequired[list[float]]
    probabilities: list[float] | list[list[float]] | None
    deterministic: bool


def answer(policy: Policy, query: Query) -> Answer:
    info, distribution = policy.info, policy.distribution
    single = query.observations is None
    if single == (query.observation is None):
        raise InvalidInput.of("observation", "give either observation or observations")
    if query.observations is None:
        rows = info.observation_space.parse([query.observation], "observation")
    else:
        rows = _parse_batch(policy, query.observations)
    bias = None if query.action_mask is None else _mask_bias(policy, query.action_mask, None if single else len(rows))
    deterministic = info.deterministic if query.deterministic is None else query.deterministic

    drawn = policy.decide(rows, deterministic, query.seed, bias)
    actions = info.action_space.dump(distribution.controls(drawn.actions))
    log_probs = (drawn.log_probs - distribution.log_volume if distribution.log_volume else drawn.log_probs).tolist()
    probabilities = None if distribution.gaussians else drawn.probabilities.tolist()
    if single:
        first = probabilities and probabilities[0]
        return {"action": actions[0], "log_prob": log_probs[0], "probabilities": first, "deterministic": deterministic}
    return {"actions": actions, "log_probs": log_probs, "probabilities": probabilities, "deterministic": deterministic}


def _parse_batch(policy: Policy, observations: list[Any]) -> Matrix64:
    space = policy.info.observation_space
    most = max(1, MAX_BATCH_VALUES // (policy.encoder.features + policy.distribution.outputs))
    if len(observations) > most:
        raise InvalidInput.of("observations", f"this policy takes at most {most} observations at once")
    try:
        return space.parse(observations, "observations")
    except InvalidInput:
        for index, observation in enumerate(observations):  # the slow way, to name the row
            space.parse([observation], f"observations.{index}")
        raise


def _mask_bias(policy: Policy, mask: list[Any], batch: int | None) -> Matrix64:
    distribution = policy.distribution
    if not distribution.logits:
        raise InvalidInput.of("action_mask", "this policy's actions are continuous, so there is nothing to mask")
    shape = (distribution.logits,) if batch is None else (batch, distribution.logits)
    allowed = MultiBinary(shape=shape).parse([mask], "action_mask").reshape(-1, distribution.logits)
    starts = np.cumsum(distribution.choices) - distribution.choices
    empty = np.flatnonzero((np.add.reduceat(allowed, starts, axis=1) == 0).any(axis=1))
    if len(empty):
        raise InvalidInput.of("action_mask" if batch is None else f"action_mask.{empty[0]}", "allows no action")
    return np.where(allowed, 0.0, -np.inf)
