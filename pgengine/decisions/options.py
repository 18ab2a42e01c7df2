"""Discrete actions as rows with a column for each option, one choice after another."""

from typing import TypeVar

import numpy as np

from pgengine.kernels.compile import Ints, Matrix, Matrix64, View64
from pgengine.policy import Policy

M = TypeVar("M", Matrix, Matrix64)
_VALUES_AT_ONCE = 2**22


def totals(choices: Ints, values: M) -> M:
    """In each option's column, the sum over its choice."""
    sums: M = np.add.reduceat(values, choices.cumsum() - choices, axis=-1).repeat(choices, axis=-1)
    return sums


def highest(choices: Ints, values: Matrix64) -> Matrix64:
    """The action that takes, in each choice, the option with the highest value."""
    ends = zip(choices.tolist(), choices.cumsum().tolist(), strict=True)
    return np.array([values[:, end - count : end].argmax(axis=1) for count, end in ends], np.float64).T


def places(choices: Ints, actions: Matrix | View64) -> tuple[Ints, Ints]:
    """An index of the options that these actions took."""
    return np.arange(len(actions))[:, None], actions.astype(np.int64) + (choices.cumsum() - choices)


def one_hot(choices: Ints, actions: Matrix | View64) -> Matrix:
    taken = np.zeros((len(actions), choices.sum()), np.float32)
    taken[places(choices, actions)] = 1
    return taken


def greedy(choices: Ints, probabilities: Matrix64) -> Matrix64:
    return one_hot(choices, highest(choices, probabilities)).astype(np.float64)


def probabilities_under(policy: Policy, observations: Matrix64, allowed: Matrix64) -> Matrix64:
    size, found = max(1, _VALUES_AT_ONCE // policy.encoder.features), np.empty(allowed.shape)
    for start in range(0, len(found), size):
        rows = slice(start, start + size)
        found[rows] = policy.decide(observations[rows], True, None, np.where(allowed[rows], 0, -np.inf)).probabilities
    return found
