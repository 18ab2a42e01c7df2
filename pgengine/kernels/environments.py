"""Resets and steps a batch of compiled environments."""

import math
from typing import NamedTuple

import numpy as np

from pgengine.kernels.classic_control import acrobot, cart_pole, continuous_mountain_car, mountain_car, pendulum
from pgengine.kernels.compile import Flags, Ints, Matrix64, Stream, Vector64, kernel, subroutine
from pgengine.kernels.locomotion import locomotion_show, locomotion_start, locomotion_step
from pgengine.kernels.random import between, normal
from pgengine.kernels.textbook import (
    JOINTS,
    TARGET,
    arm_start,
    arm_step,
    finite_start,
    finite_step,
    matrix_game,
    regulator,
)

CART_POLE, PENDULUM, ACROBOT, MOUNTAIN_CAR, CONTINUOUS_MOUNTAIN_CAR, FINITE, MATRIX_GAME, REGULATOR, ARM = range(9)
LOCOMOTION = 9


class Batch(NamedTuple):
    kind: int
    constants: Vector64
    time_limit: int
    states: Matrix64
    elapsed: Ints
    stream: Stream
    observations: Matrix64
    """What each environment shows now: after the end of an episode, the start of the next."""


@subroutine
def _start(batch: Batch, state: Vector64) -> None:
    kind, stream = batch.kind, batch.stream
    if kind == PENDULUM:
        state[0], state[1] = between(stream, -math.pi, math.pi), between(stream, -1.0, 1.0)
    elif kind in (MOUNTAIN_CAR, CONTINUOUS_MOUNTAIN_CAR):
        state[0], state[1] = between(stream, -0.6, -0.4), 0.0
    elif kind == FINITE:
        finite_start(batch.constants, state, stream)
    elif kind == LOCOMOTION:
        locomotion_start(batch.constants, state, stream)
    elif kind == ARM:
        arm_start(state, stream)
    else:
        spread = 0.05 if kind == CART_POLE else 0.1 if kind == ACROBOT else 0.0
        for i in range(len(state)):
            state[i] = normal(stream) if kind == REGULATOR else between(stream, -spread, spread)


@subroutine
def _move(batch: Batch, state: Vector64, control: Vector64) -> tuple[float, bool]:
    kind, constants = batch.kind, batch.constants
    if kind == CART_POLE:
        return cart_pole(state, control[0], constants[0])
    if kind == PENDULUM:
        return pendulum(state, control[0], constants[0])
    if kind == ACROBOT:
        return acrobot(state, control[0])
    if kind == MOUNTAIN_CAR:
        return mountain_car(state, control[0], constants[0])
    if kind == CONTINUOUS_MOUNTAIN_CAR:
        return continuous_mountain_car(state, control[0], constants[0])
    if kind == FINITE:
        return finite_step(constants, state, control[0], batch.stream)
    if kind == MATRIX_GAME:
        return matrix_game(constants, state, control[0], batch.stream)
    if kind == REGULATOR:
        return regulator(constants, state, control, batch.stream)
    if kind == LOCOMOTION:
        return locomotion_step(constants, state, control)
    return arm_step(state, control, constants[0])


@subroutine
def _show(batch: Batch, state: Vector64, observation: Vector64) -> None:
    kind = batch.kind
    if kind == LOCOMOTION:
        locomotion_show(batch.constants, state, observation)
        return
    if kind in (FINITE, MATRIX_GAME):
        observation[0] = batch.constants[3 + int(state[0])] if kind == FINITE else 0
        return
    # The first entries of the state are angles, shown by their cosine and sine.
    angles = 1 if kind == PENDULUM else 2 if kind == ACROBOT else JOINTS if kind == ARM else 0
    for i in range(angles):
        observation[2 * i], observation[2 * i + 1] = np.float32(math.cos(state[i])), np.float32(math.sin(state[i]))
    for i in range(angles, len(observation) - angles):
        value = state[i] - state[i - 3] if kind == ARM and i >= TARGET else state[i]  # the target, from the tip
        observation[angles + i] = value if kind == REGULATOR else np.float32(value)


@kernel
def reset(batch: Batch, n: int) -> None:
    _start(batch, batch.states[n])
    _show(batch, batch.states[n], batch.observations[n])
    batch.elapsed[n] = 0


@kernel
def step(
    batch: Batch,
    controls: Matrix64,
    next_observations: Matrix64,
    rewards: Vector64,
    terminated: Flags,
    truncated: Flags,
) -> None:
    """Steps every environment, and resets those whose episode ends; `next_observations` is from before the reset."""
    for n in range(len(controls)):
        rewards[n], terminated[n] = _move(batch, batch.states[n], controls[n])
        batch.elapsed[n] += 1
        truncated[n] = batch.elapsed[n] >= batch.time_limit
        _show(batch, batch.states[n], next_observations[n])
        if terminated[n] or truncated[n]:
            reset(batch, n)
        else:
            for j in range(next_observations.shape[1]):
                batch.observations[n, j] = next_observations[n, j]
