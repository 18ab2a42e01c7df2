"""Exact answers on finite MDPs: a policy's value and gradient, and the best policy.

A policy here is a table of probabilities, [observation, action].
"""

from typing import NamedTuple

import numpy as np

from pgengine.envs.finite import Array, FiniteMDP
from pgengine.policy import Policy
from pgengine.progress import tick

# Stands in for γ = 1 over an endless horizon, where a policy that never finishes would have no finite value.
_NEARLY_ONE = 1 - 1e-9
_RESTARTS, _ASCENT_STEPS = 8, 500


def table(policy: Policy) -> Array:
    """The probabilities of a policy with one discrete observation and one discrete action."""
    observations = np.arange(policy.encoder.features, dtype=np.float64)[:, None]
    probabilities = policy.decide(observations, deterministic=True, seed=None).probabilities.astype(np.float64)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


class Solution(NamedTuple):
    value: float
    """J: the expected discounted return from the start."""
    gradient: Array
    """∂J/∂π(a|o) = Σₜ γᵗ·Σₛ P(sₜ = s)·Qₜ(s, a), over the states s that are seen as o."""
    visits: Array
    """Σₜ γᵗ·P(oₜ = o)."""


def solve(mdp: FiniteMDP, policy: Array, gamma: float, horizon: int | None) -> Solution:
    """For episodes of at most `horizon` steps."""
    moves, rewards = _chain(mdp, policy[mdp.observations])
    if horizon is None:
        gamma = min(gamma, _NEARLY_ONE)
        system = np.eye(len(moves)) - gamma * moves
        values, visits = np.linalg.solve(system, rewards), np.linalg.solve(system.T, mdp.start)
        pairs = np.outer(visits, values)
    else:
        to_go, reached = np.zeros((2, horizon + 1, len(moves)))  # the value with k steps left; γᵗ·P(sₜ = s)
        reached[0] = mdp.start
        for t in range(horizon):
            to_go[t + 1], reached[t + 1] = rewards + gamma * (moves @ to_go[t]), gamma * (reached[t] @ moves)
        values, visits, pairs = to_go[-1], reached[:-1].sum(axis=0), reached[:-1].T @ to_go[-2::-1]
    later = np.einsum("sat,st->sa", mdp.transitions, pairs * ~mdp.terminal)
    gradient = np.zeros(policy.shape)
    np.add.at(gradient, mdp.observations, visits[:, None] * mdp.rewards + gamma * later)
    tick()
    return Solution(
        float(mdp.start @ values), gradient, np.bincount(mdp.observations, visits, len(policy)).astype(float)
    )


def optimum(mdp: FiniteMDP, gamma: float) -> Array:
    """The best policy that sees only the current observation, for episodes with no time limit.

    With every state seen apart this is policy iteration, and equally good actions share the probability. With aliasing
    the problem is NP-hard, and this is the best of several ascents along the exact gradient.
    """
    uniform = np.full((mdp.observations.max() + 1, mdp.rewards.shape[1]), 1 / mdp.rewards.shape[1])
    if mdp.fully_observed:
        uniform[mdp.observations[~mdp.terminal]] = _policy_iteration(mdp, min(gamma, _NEARLY_ONE))[~mdp.terminal]
        return uniform
    starts = [uniform, *np.random.default_rng(0).dirichlet(np.ones(uniform.shape[1]), (_RESTARTS - 1, len(uniform)))]
    return max((_ascend(mdp, start, gamma) for start in starts), key=lambda found: found[0])[1]


def _chain(mdp: FiniteMDP, by_state: Array) -> tuple[Array, Array]:
    moves = np.einsum("sa,sat->st", by_state, mdp.transitions) * ~mdp.terminal
    return moves, (by_state * mdp.rewards).sum(axis=1)


def _policy_iteration(mdp: FiniteMDP, gamma: float) -> Array:
    policy, tolerance = np.full(mdp.rewards.shape, 1 / mdp.rewards.shape[1]), 1e-9 * abs(mdp.rewards).max()
    for _ in range(_ASCENT_STEPS):
        moves, rewards = _chain(mdp, policy)
        values = np.linalg.solve(np.eye(len(moves)) - gamma * moves, rewards) * ~mdp.terminal
        q = mdp.rewards + gamma * (mdp.transitions @ values)
        best = q >= q.max(axis=1, keepdims=True) - tolerance - 1e-14 * abs(values).max()
        settled, policy = (best | (policy == 0)).all(), best / best.sum(axis=1, keepdims=True)
        tick()
        if settled:
            break
    return policy


def _ascend(mdp: FiniteMDP, policy: Array, gamma: float) -> tuple[float, Array]:
    """Exponentiated gradient ascent, with a step that grows while it helps."""
    here, step = solve(mdp, policy, gamma, None), 0.1
    for _ in range(_ASCENT_STEPS):
        advantages = here.gradient - (policy * here.gradient).sum(axis=1, keepdims=True)
        advantages /= abs(policy * advantages).max() or 1
        moved = np.maximum(policy * np.exp(np.clip(step * advantages, -2, 2)), 1e-12)
        moved /= moved.sum(axis=1, keepdims=True)
        there = solve(mdp, moved, gamma, None)
        if there.value > here.value:
            policy, here, step = moved, there, 1.5 * step
        elif (step := step / 2) < 1e-14:
            break
    return here.value, policy
