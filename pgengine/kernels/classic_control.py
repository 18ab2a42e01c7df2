"""The dynamics of Gymnasium's classic control tasks.

A step changes `state` in place and returns the reward and whether the episode has terminated.
"""

import math

import numpy as np

from pgengine.kernels.compile import Vector64, subroutine


@subroutine
def _clip(x: float, low: float, high: float) -> float:
    return low if x < low else high if x > high else x


@subroutine
def _wrap(angle: float) -> float:
    return (angle + math.pi) % (2 * math.pi) - math.pi


@subroutine
def cart_pole(state: Vector64, action: float, sutton_barto_reward: float) -> tuple[float, bool]:
    """Barto, Sutton and Anderson (1983), by Euler steps of 20 ms."""
    pole_mass, mass, half_length, dt = 0.1, 1.1, 0.5, 0.02
    speed, angle, spin = state[1], state[2], state[3]
    sin, cos = math.sin(angle), math.cos(angle)
    push = ((10.0 if action == 1 else -10.0) + pole_mass * half_length * spin**2 * sin) / mass
    turn = (9.8 * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / mass))
    state[0] += dt * speed
    state[1] += dt * (push - pole_mass * half_length * turn * cos / mass)
    state[2] += dt * spin
    state[3] += dt * turn
    fallen = abs(state[0]) > 2.4 or abs(state[2]) > math.pi / 15
    return (0.0 - fallen if sutton_barto_reward else 1.0), fallen


@subroutine
def pendulum(state: Vector64, torque: float, gravity: float) -> tuple[float, bool]:
    """A rod of unit mass and length; the angle is 0 when it stands upright."""
    angle, spin = state[0], state[1]
    state[1] = _clip(spin + 0.05 * (1.5 * gravity * math.sin(angle) + 3 * torque), -8.0, 8.0)
    state[0] += 0.05 * state[1]
    return -(_wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2), False


_Joints = tuple[float, float, float, float]


@subroutine
def _acrobot_rates(at: _Joints, along: _Joints, dt: float, torque: float) -> _Joints:
    """The state's derivative at `at + dt·along`, for links of unit mass, length and inertia (Sutton, 1996)."""
    shoulder, elbow = at[0] + dt * along[0], at[1] + dt * along[1]
    shoulder_spin, elbow_spin = at[2] + dt * along[2], at[3] + dt * along[3]
    sin, cos = math.sin(elbow), math.cos(elbow)
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    elbow_load = 4.9 * math.sin(shoulder + elbow)
    shoulder_load = 14.7 * math.sin(shoulder) + elbow_load - sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
    drive = torque + coupling / inertia * shoulder_load - 0.5 * shoulder_spin**2 * sin - elbow_load
    elbow_turn = drive / (1.25 - coupling**2 / inertia)
    return shoulder_spin, elbow_spin, -(coupling * elbow_turn + shoulder_load) / inertia, elbow_turn


@subroutine
def acrobot(state: Vector64, action: float) -> tuple[float, bool]:
    """One fourth-order Runge-Kutta step of 200 ms."""
    at, torque, dt = (state[0], state[1], state[2], state[3]), action - 1, 0.2
    k1 = _acrobot_rates(at, at, 0.0, torque)
    k2 = _acrobot_rates(at, k1, dt / 2, torque)
    k3 = _acrobot_rates(at, k2, dt / 2, torque)
    k4 = _acrobot_rates(at, k3, dt, torque)
    for i in range(4):
        state[i] += dt / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i])
    state[0], state[1] = _wrap(state[0]), _wrap(state[1])
    state[2], state[3] = _clip(state[2], -4 * math.pi, 4 * math.pi), _clip(state[3], -9 * math.pi, 9 * math.pi)
    risen = -math.cos(state[0]) - math.cos(state[0] + state[1]) > 1
    return risen - 1.0, risen


@subroutine
def _drive_car(state: Vector64, force: float, goal: float, goal_velocity: float) -> bool:
    """Moore's (1990) car in a valley; returns whether it has arrived."""
    speed = _clip(state[1] + (force - 0.0025 * math.cos(3 * state[0])), -0.07, 0.07)
    state[0] = _clip(state[0] + speed, -1.2, 0.6)
    state[1] = 0.0 if state[0] == -1.2 and speed < 0 else speed
    return bool(state[0] >= goal and state[1] >= goal_velocity)


@subroutine
def mountain_car(state: Vector64, action: float, goal_velocity: float) -> tuple[float, bool]:
    return -1.0, _drive_car(state, 0.001 * (action - 1), 0.5, goal_velocity)


@subroutine
def continuous_mountain_car(state: Vector64, force: float, goal_velocity: float) -> tuple[float, bool]:
    arrived = _drive_car(state, 0.0015 * force, 0.45, goal_velocity)
    state[0], state[1] = np.float32(state[0]), np.float32(state[1])  # Gymnasium keeps this one's state in float32
    return 100.0 * arrived - 0.1 * force**2, arrived
