"""Gymnasium's planar MuJoCo robots: their rewards and observations, around MuJoCo's own physics.

A state is [positions | velocities | the solver's warm start | controls], as mj_getState orders them.
"""

import math

import numpy as np

from pgengine.kernels.compile import Stream, Vector64, subroutine
from pgengine.kernels.foreign import address, call
from pgengine.kernels.random import between, normal

# The constants. The first five are addresses, which a float64 holds exactly.
SET_STATE, STEP, GET_STATE, MODEL, DATA, PARTS, JOINTS, FRAME_SKIP, SECONDS = range(9)
FORWARD_WEIGHT, CONTROL_WEIGHT, HEALTHY_REWARD, FALLS, NOISE, NORMAL_SPEEDS, TOP_SPEED = range(9, 16)
RESTING = 16
"""From here on: the positions at rest, then the lowest and the highest healthy value of each position and velocity."""


@subroutine
def locomotion_start(constants: Vector64, state: Vector64, stream: Stream) -> None:
    joints, noise = int(constants[JOINTS]), constants[NOISE]
    for i in range(len(state)):
        state[i] = 0
    for i in range(joints):
        state[i] = constants[RESTING + i] + between(stream, -noise, noise)
        state[joints + i] = noise * normal(stream) if constants[NORMAL_SPEEDS] else between(stream, -noise, noise)


@subroutine
def locomotion_step(constants: Vector64, state: Vector64, control: Vector64) -> tuple[float, bool]:
    joints, model, data = int(constants[JOINTS]), int(constants[MODEL]), int(constants[DATA])
    before, effort = state[0], 0.0
    for i, torque in enumerate(control):
        state[3 * joints + i] = np.float32(torque)
        effort += torque * torque
    if not math.isfinite(effort):  # the rollout's check names the cause; MuJoCo would only print a warning
        return math.nan, False
    whole = model, data, address(state), int(constants[PARTS])
    call(int(constants[SET_STATE]), whole)
    for _ in range(int(constants[FRAME_SKIP])):
        call(int(constants[STEP]), (model, data))
    call(int(constants[GET_STATE]), whole)
    healthy = True
    for i in range(2 * joints):
        healthy &= constants[RESTING + joints + i] < state[i] < constants[RESTING + 3 * joints + i]
    reward = constants[FORWARD_WEIGHT] * (state[0] - before) / constants[SECONDS] - constants[CONTROL_WEIGHT] * effort
    return reward + healthy * constants[HEALTHY_REWARD], constants[FALLS] > 0 and not healthy


@subroutine
def locomotion_show(constants: Vector64, state: Vector64, observation: Vector64) -> None:
    joints, top = int(constants[JOINTS]), constants[TOP_SPEED]
    hidden = 2 * joints - len(observation)
    for i in range(hidden, 2 * joints):
        observation[i - hidden] = state[i] if i < joints else min(max(state[i], -top), top)
