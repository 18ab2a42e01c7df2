"""Returns that correct for experience having come from another policy. Arrays are flat and time-major."""

import numpy as np

from pgengine.kernels.compile import Flags, Vector
from pgengine.kernels.estimators import backward_sums


def v_trace(
    rewards: Vector,
    values: Vector,
    next_values: Vector,
    discounts: Vector,
    ended: Flags,
    rho: Vector,
    c: Vector,
    n_envs: int,
) -> tuple[Vector, Vector]:
    """Espeholt et al. (2018): the targets vₜ = V(sₜ) + ρₜ·δₜ + γ·cₜ·(vₜ₊₁ − V(sₜ₊₁)), and the advantages
    ρₜ·(rₜ + γ·vₜ₊₁ − V(sₜ)). `rho` and `c` are already truncated, and `discounts` is 0 on termination.
    """
    deltas, onward = rewards + discounts * next_values - values, discounts * ~ended
    corrections = rho * deltas
    backward_sums(corrections, onward * c, n_envs)
    return values + corrections, rho * (deltas + onward * _next(corrections, n_envs))


def retrace(
    rewards: Vector, q: Vector, next_values: Vector, discounts: Vector, ended: Flags, c: Vector, n_envs: int
) -> Vector:
    """Munos et al. (2016): Qʳᵉᵗₜ = rₜ + γ·V(sₜ₊₁) + γ·cₜ₊₁·(Qʳᵉᵗₜ₊₁ − Q(sₜ₊₁, aₜ₊₁))."""
    corrections = rewards + discounts * next_values - q
    backward_sums(corrections, discounts * ~ended * _next(c, n_envs), n_envs)
    return q + corrections


def _next(values: Vector, n_envs: int) -> Vector:
    return np.concatenate([values[n_envs:], np.zeros(n_envs, np.float32)])
