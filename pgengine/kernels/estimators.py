"""Returns, advantages and targets. Arrays are flat and time-major: step t of environment n is at t·n_envs + n."""

import math

from pgengine.kernels.compile import Flags, Matrix, Matrix64, Vector, Vector64, kernel, summing_kernel


@kernel
def gae(
    rewards: Vector64,
    reward_scale: float,
    values: Vector,
    next_values: Vector,
    terminated: Flags,
    truncated: Flags,
    n_envs: int,
    gamma: float,
    lam: float,
    advantages: Vector,
) -> None:
    """Generalised advantage estimation (Schulman et al., 2016): Aₜ = δₜ + γλ·Aₜ₊₁, δₜ = rₜ + γ·v(sₜ₊₁) − v(sₜ).

    Termination drops v(sₜ₊₁) and truncation keeps it. Either ends the sum.
    """
    for n in range(n_envs):
        advantage = 0.0
        for i in range(len(rewards) - n_envs + n, -1, -n_envs):
            delta = reward_scale * rewards[i] + (0.0 if terminated[i] else gamma * next_values[i]) - values[i]
            advantage = delta + (0.0 if terminated[i] or truncated[i] else gamma * lam * advantage)
            advantages[i] = advantage


@summing_kernel
def mean(values: Vector) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total / len(values)


@summing_kernel
def standardise(values: Vector) -> None:
    """To mean 0 and standard deviation 1, in place. A single value has no spread, and stays as it is."""
    if len(values) < 2:
        return
    centre, squares = mean(values), 0.0
    for i in range(len(values)):
        squares += (values[i] - centre) ** 2
    scale = 1 / (math.sqrt(squares / (len(values) - 1)) + 1e-8)
    for i in range(len(values)):
        values[i] = (values[i] - centre) * scale


@kernel
def observe_returns(
    rewards: Vector64, terminated: Flags, truncated: Flags, gamma: float, running: Vector64, totals: Vector64
) -> None:
    """Carries each environment's discounted sum of past rewards on; `totals` is their count, squares and peak."""
    for start in range(0, len(rewards), len(running)):
        for n in range(len(running)):
            total = gamma * running[n] + rewards[start + n]
            totals[1], totals[2] = totals[1] + total * total, max(totals[2], abs(total))
            running[n] = 0.0 if terminated[start + n] or truncated[start + n] else total
    totals[0] += len(rewards)


@kernel
def clipped_weights(
    log_probs: Vector, old_log_probs: Vector, advantages: Vector, clip: float, ratios: Vector, weights: Vector
) -> None:
    """PPO's weights on ∇log π. As ∇r = r·∇log π, they are r·A, and 0 where clip(r, 1 ± ε)·A is the smaller."""
    for i in range(len(ratios)):
        ratios[i] = math.exp(log_probs[i] - old_log_probs[i])
    for i in range(len(ratios)):
        gain = ratios[i] - 1 if advantages[i] > 0 else 1 - ratios[i]
        weights[i] = 0 if gain > clip else ratios[i] * advantages[i]


@kernel
def soft_targets(
    outcomes: Matrix64, reward_scale: float, q1: Matrix, q2: Matrix, alpha: float, log_probs: Vector, targets: Vector
) -> None:
    """r + γ·(min Q(s', a') − α·log π(a'|s')); `outcomes` starts with the columns r and γ."""
    for i in range(len(targets)):
        value = (q1[i, 0] if q1[i, 0] < q2[i, 0] else q2[i, 0]) - alpha * log_probs[i]
        targets[i] = reward_scale * outcomes[i, 0] + outcomes[i, 1] * value


@kernel
def backward_sums(values: Vector, carries: Vector, n_envs: int) -> None:
    """xₜ += carryₜ·xₜ₊₁, in place, from the last step to the first."""
    for i in range(len(values) - n_envs - 1, -1, -1):
        values[i] += carries[i] * values[i + n_envs]


@kernel
def project(probabilities: Matrix, atoms: Vector, outcomes: Matrix64, reward_scale: float, projected: Matrix) -> None:
    """Bellemare et al. (2017): moves each atom to r + γ·z, and adds its mass to the two nearest, in proportion."""
    last = len(atoms) - 1
    per_unit = last / (float(atoms[last]) - atoms[0])
    for i in range(len(probabilities)):
        for j in range(len(atoms)):
            place = (reward_scale * outcomes[i, 0] + outcomes[i, 1] * atoms[j] - atoms[0]) * per_unit
            place = min(place, last) if place > 0 else 0.0
            lower = min(int(place), last - 1)
            projected[i, lower] += probabilities[i, j] * (lower + 1 - place)
            projected[i, lower + 1] += probabilities[i, j] * (place - lower)
