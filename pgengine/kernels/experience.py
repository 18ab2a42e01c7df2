"""The record of a rollout, and what is read off it: faults, finished episodes, rows for replay."""

import math
from typing import NamedTuple

from pgengine.kernels.compile import Flags, Ints, Matrix, Matrix64, Vector, Vector64, kernel, subroutine
from pgengine.kernels.encoding import Encoding, all_continuous, encode_row

# The columns of an episode's row.
ENV, RETURN, LENGTH, DISCOUNTED, NEXT_DISCOUNT, CUT_SHORT, COLUMNS = range(7)
FAULTS = ("observation", "policy's output", "reward")


class Rollout(NamedTuple):
    """Transitions, flat and time-major: step t of environment n is row t·n_envs + n."""

    observations: Matrix64
    features: Matrix
    """The observations as the actor saw them."""
    actions: Matrix
    """As drawn: neither scaled nor clipped."""
    log_probs: Vector
    rewards: Vector64
    next_observations: Matrix64
    """At the end of an episode, its true last observation."""
    terminated: Flags
    truncated: Flags
    discounts: Vector
    """γᵗ, with t counted from the start of the episode."""
    following: Matrix64
    """What each environment shows after the last step."""


class Batch(NamedTuple):
    """A rollout as an on-policy update takes it."""

    features: Matrix
    actions: Matrix
    log_probs: Vector
    """Under the policy that collected them."""
    discounts: Vector
    advantages: Vector
    returns: Vector

    @property
    def values(self) -> Vector:
        """The critic's, when the batch was collected."""
        return self.returns - self.advantages


@kernel
def reorder(batch: Batch, order: Ints, into: Batch) -> None:
    for i, row in enumerate(order):
        for j in range(batch.features.shape[1]):
            into.features[i, j] = batch.features[row, j]
        for j in range(batch.actions.shape[1]):
            into.actions[i, j] = batch.actions[row, j]
        into.log_probs[i], into.discounts[i] = batch.log_probs[row], batch.discounts[row]
        into.advantages[i], into.returns[i] = batch.advantages[row], batch.returns[row]


@subroutine
def _all_finite(row: Vector | Vector64) -> bool:
    finite = True
    for value in row:
        finite &= math.isfinite(value)
    return finite


@subroutine
def _first_fault(rollout: Rollout) -> int:
    """The index in FAULTS of the first quantity that is NaN or infinite, or −1."""
    for i in range(len(rollout.rewards)):
        if not _all_finite(rollout.observations[i]):
            return 0
        if not (math.isfinite(rollout.log_probs[i]) and _all_finite(rollout.actions[i])):
            return 1
        if not _all_finite(rollout.next_observations[i]):
            return 0
        if not math.isfinite(rollout.rewards[i]):
            return 2
    return -1


@kernel
def account(r: Rollout, gamma: float, running: Matrix64, ended: Matrix64, totals: Vector64) -> int:
    """Adds the steps to each environment's `running` episode and to `totals`, and moves finished episodes to `ended`.

    Returns how many those are or, if a quantity is not finite, the bitwise complement of its index in FAULTS.
    """
    fault, count = _first_fault(r), 0
    if fault >= 0:
        return ~fault
    for start in range(0, len(r.rewards), len(running)):
        for n in range(len(running)):
            episode, reward = running[n], r.rewards[start + n]
            r.discounts[start + n] = discount = episode[NEXT_DISCOUNT] if episode[LENGTH] else 1.0
            episode[RETURN] += reward
            episode[LENGTH] += 1
            episode[DISCOUNTED] += discount * reward
            episode[NEXT_DISCOUNT] = gamma * discount if discount > 1e-30 else 0.0  # never a slow denormal
            totals[1] += reward
            if r.terminated[start + n] or r.truncated[start + n]:
                episode[ENV], episode[CUT_SHORT] = n, not r.terminated[start + n]
                for column in range(COLUMNS):
                    ended[count, column], episode[column] = episode[column], 0
                count += 1
    totals[0] += len(r.rewards)
    return count


@kernel
def remember(rollout: Rollout, table: Matrix | Matrix64, added: int) -> None:
    """Writes rows of [observation | next observation | action | reward, terminated, truncated] to a ring."""
    width, actions = rollout.observations.shape[1], rollout.actions.shape[1]
    for i in range(len(rollout.rewards)):
        row = table[(added + i) % len(table)]
        for j in range(width):
            row[j], row[width + j] = rollout.observations[i, j], rollout.next_observations[i, j]
        for j in range(actions):
            row[2 * width + j] = rollout.actions[i, j]
        row[-3], row[-2], row[-1] = rollout.rewards[i], rollout.terminated[i], rollout.truncated[i]


@kernel
def recall(
    table: Matrix | Matrix64,
    added: int,
    places: Ints,
    encoding: Encoding,
    n_envs: int,
    n_steps: int,
    gamma: float,
    inputs: Matrix,
    next_inputs: Matrix,
    outcomes: Matrix64,
) -> None:
    """The rows at `places`, each stretched over up to `n_steps` steps of its episode, as far as they are known.

    The results are those of `pgengine.replay.Transitions`.
    """
    width, continuous = len(encoding.choices), all_continuous(encoding)
    for i, place in enumerate(places):
        first = last = table[place]
        total, discount = float(first[-3]), gamma
        if n_steps > 1:
            for step in range(1, min(n_steps, 1 + (added - 1 - place) % len(table) // n_envs)):
                if last[-2] or last[-1]:
                    break
                last = table[(place + step * n_envs) % len(table)]
                total, discount = total + discount * last[-3], discount * gamma
        outcomes[i, 0], outcomes[i, 1], outcomes[i, 2] = total, 0.0 if last[-2] else discount, max(last[-2], last[-1])
        encode_row(encoding, continuous, first, inputs[i])
        encode_row(encoding, continuous, last[width:], next_inputs[i])
        for j in range(len(first) - 2 * width - 3):
            inputs[i, -1 - j] = first[-4 - j]
