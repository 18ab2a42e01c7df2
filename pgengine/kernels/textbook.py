"""The dynamics of pgengine's own environments. `pgengine.envs.textbook` lays out their constants."""

import math

from pgengine.kernels.compile import Stream, Vector64, subroutine
from pgengine.kernels.random import below, between, normal, uniform


@subroutine
def _draw(cumulative: Vector64, stream: Stream) -> int:
    u, low, high = uniform(stream), 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if u < cumulative[middle] else (middle + 1, high)
    return low


@subroutine
def finite_start(constants: Vector64, state: Vector64, stream: Stream) -> None:
    """The constants: states, actions, noise; observations, terminal flags, start; rewards and transitions."""
    states = int(constants[0])
    state[0] = _draw(constants[3 + 2 * states : 3 + 3 * states], stream)


@subroutine
def finite_step(constants: Vector64, state: Vector64, action: float, stream: Stream) -> tuple[float, bool]:
    states, actions, noise = int(constants[0]), int(constants[1]), constants[2]
    start = 3 + 3 * states + (int(state[0]) * actions + int(action)) * (1 + states)
    following = _draw(constants[start + 1 : start + 1 + states], stream)
    state[0] = following
    return constants[start] + (noise * normal(stream) if noise else 0.0), constants[3 + states + following] != 0


@subroutine
def matrix_game(payoffs: Vector64, played: Vector64, action: float, stream: Stream) -> tuple[float, bool]:
    """The opponent takes the column that is worst for the player's past moves, and breaks ties at random."""
    columns = len(payoffs) // len(played)
    reply, least, ties = 0, math.inf, 0
    for column in range(columns):
        total = 0.0
        for row in range(len(played)):
            total += played[row] * payoffs[row * columns + column]
        if total <= least:
            least, ties = total, ties + 1 if total == least else 1
            reply = column if below(stream, ties) == 0 else reply
    played[int(action)] += 1
    return payoffs[int(action) * columns + reply], False


@subroutine
def _quadratic(matrix: Vector64, x: Vector64) -> float:
    total = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            total += x[i] * matrix[i * len(x) + j] * x[j]
    return total


@subroutine
def regulator(constants: Vector64, state: Vector64, u: Vector64, stream: Stream) -> tuple[float, bool]:
    """x' = Ax + Bu + noise. The constants: noise, A, B, Q, R. The state: x, and room for x'."""
    n, m = len(state) // 2, len(u)
    a, b, q, r = constants[1:], constants[1 + n * n :], constants[1 + n * (n + m) :], constants[1 + n * (2 * n + m) :]
    cost = _quadratic(q, state[:n]) + _quadratic(r, u)
    for i in range(n):
        state[n + i] = constants[0] * normal(stream) if constants[0] else 0.0
        for j in range(n):
            state[n + i] += a[i * n + j] * state[j]
        for j in range(m):
            state[n + i] += b[i * m + j] * u[j]
    for i in range(n):
        state[i] = state[n + i]
    return -cost, False


# An arm that points up when all angles are 0: a turning base, a shoulder, an elbow, and a roll-pitch-roll wrist.
JOINTS, TIP, TARGET = 6, 6, 9  # the state: angles, the tip's position, the target's
_BENDS = (False, True, True, False, True, False)  # a joint bends about its y axis, or else twists about its z axis
_LINKS = (0.2, 0.4, 0.2, 0.15, 0.1, 0.05)  # metres after each joint
_TOOL_OFFSET = 0.05  # sideways, so that the last twist moves the tip
_REST = (0.0, 0.5, 1.0, 0.0, 0.5, 0.0)
JOINT_LIMIT, _JOINT_SPEED = 2.8, 0.1  # radians, and radians per step


@subroutine
def _place_tip(state: Vector64) -> None:
    x, y, z = _TOOL_OFFSET, 0.0, 0.0
    for joint in range(JOINTS - 1, -1, -1):
        sin, cos = math.sin(state[joint]), math.cos(state[joint])
        z += _LINKS[joint]
        if _BENDS[joint]:
            x, z = cos * x + sin * z, cos * z - sin * x
        else:
            x, y = cos * x - sin * y, sin * x + cos * y
    state[TIP], state[TIP + 1], state[TIP + 2] = x, y, z


@subroutine
def _pose(state: Vector64, spread: float, stream: Stream) -> None:
    for joint in range(JOINTS):
        state[joint] = _REST[joint] + between(stream, -spread, spread)
    _place_tip(state)


@subroutine
def arm_start(state: Vector64, stream: Stream) -> None:
    _pose(state, 1.2, stream)  # the target is where some pose puts the tip, so it is within reach
    for axis in range(3):
        state[TARGET + axis] = state[TIP + axis]
    _pose(state, 0.3, stream)


@subroutine
def arm_step(state: Vector64, speeds: Vector64, tolerance: float) -> tuple[float, bool]:
    for joint in range(JOINTS):
        state[joint] = min(max(state[joint] + _JOINT_SPEED * speeds[joint], -JOINT_LIMIT), JOINT_LIMIT)
    _place_tip(state)
    squares = 0.0
    for axis in range(3):
        squares += (state[TARGET + axis] - state[TIP + axis]) ** 2
    # Each step has a cost of its own, or hovering just outside the target would be nearly as good as arriving.
    return -math.sqrt(squares) - 0.1, math.sqrt(squares) < tolerance
