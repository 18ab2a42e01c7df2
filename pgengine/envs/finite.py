"""A finite Markov decision process as arrays, and the classic small ones."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class FiniteMDP(NamedTuple):
    transitions: Array
    """[s, a, s']."""
    rewards: Array
    """[s, a]: the mean reward."""
    start: Array
    terminal: NDArray[np.bool_]
    """Entering such a state ends the episode."""
    observations: NDArray[np.int64]
    """What the policy sees of each state."""
    reward_noise: float = 0.0

    @property
    def fully_observed(self) -> bool:
        seen = self.observations[~self.terminal]
        return len(set(seen)) == len(seen)


def _deterministic(following: list[list[int]], rewards: Any, start: list[float], observations: list[int]) -> FiniteMDP:
    """One more state than `following` has rows, which is terminal."""
    states, actions = len(following) + 1, len(following[0])
    return FiniteMDP(
        np.eye(states)[[*following, [states - 1] * actions]],
        np.vstack([np.broadcast_to(rewards, (states - 1, actions)), np.zeros(actions)]),
        np.array([*start, 0.0]),
        np.arange(states) == states - 1,
        np.array([*observations, 0]),
    )


def short_corridor() -> FiniteMDP:
    """Sutton and Barto's example 13.1. Actions: left, right; the middle state swaps them."""
    return _deterministic([[0, 1], [2, 0], [1, 3]], -1.0, [1, 0, 0], [0, 0, 0])


def aliased_gridworld() -> FiniteMDP:
    """Five cells in a row, the second and fourth alike. Actions: left, right, down."""
    following = [[max(cell - 1, 0), min(cell + 1, 4), cell if cell % 2 else 5] for cell in range(5)]
    rewards = [[-1.0, -1.0, -101.0 if cell in (0, 4) else -1.0] for cell in range(5)]
    return _deterministic(following, rewards, [0.2] * 5, [0, 1, 2, 1, 3])


def bandit(means: Array, noise: float) -> FiniteMDP:
    """One step, in a context drawn uniformly; `means` is [context, arm]."""
    contexts, arms = means.shape
    mdp = _deterministic([[contexts] * arms] * contexts, means, [1 / contexts] * contexts, list(range(contexts)))
    return mdp._replace(reward_noise=noise)


def access_control(servers: int, release: float, priorities: tuple[float, ...]) -> FiniteMDP:
    """Sutton and Barto's example 10.2. State: free servers × priorities + the customer's. Actions: reject, accept."""
    kinds = len(priorities)
    transitions, rewards = np.zeros((servers + 1, kinds, 2, servers + 1, kinds)), np.zeros((servers + 1, kinds, 2))
    rewards[1:, :, 1] = priorities
    for free, accept in np.ndindex(servers + 1, 2):
        left = max(free - accept, 0)
        busy = servers - left
        for freed in range(busy + 1):
            chance = math.comb(busy, freed) * release**freed * (1 - release) ** (busy - freed)
            transitions[free, :, accept, left + freed, :] = chance / kinds
    states = np.arange((servers + 1) * kinds)
    start = (states >= servers * kinds) / kinds
    return FiniteMDP(transitions.reshape(len(states), 2, -1), rewards.reshape(-1, 2), start, states < 0, states)


def stay_or_tour() -> FiniteMDP:
    """At home, staying pays 1; a tour pays nothing for nine steps, then 15. Actions: stay, tour."""
    states, rewards = np.arange(10), np.zeros((10, 2))
    following = np.column_stack([(states + 1) % 10] * 2)
    following[0, 0], rewards[0, 0], rewards[9] = 0, 1, 15
    return FiniteMDP(np.eye(10)[following], rewards, np.eye(10)[0], states < 0, states)


def from_toy_text(env: Any) -> FiniteMDP:
    """From the table of outcomes that Gymnasium's FrozenLake, CliffWalking and Taxi keep."""
    states, actions = len(env.P), len(env.P[0])
    transitions, rewards = np.zeros((states + 1, actions, states + 1)), np.zeros((states + 1, actions))
    for state, action in np.ndindex(states, actions):
        for chance, following, reward, terminated in env.P[state][action]:
            transitions[state, action, states if terminated else following] += chance
            rewards[state, action] += chance * reward
    indices = np.arange(states + 1)
    return FiniteMDP(transitions, rewards, np.append(env.initial_state_distrib, 0), indices == states, indices % states)
