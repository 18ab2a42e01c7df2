"""What a policy would have earned on decisions that another made, with 95% intervals."""

from typing import Literal

import numpy as np

from pgengine.decisions.log import Log
from pgengine.kernels.compile import Vector64
from pgengine.validation import Model

Per = Literal["episode", "decision"]
_Z = 1.959964
# Below these, a mean is too far from normal for its interval to be trusted.
_LEAST_EFFECTIVE_SAMPLES, _FEWEST_UNUSUAL_REWARDS = 100, 20
_MEAN_WEIGHT_TOLERANCE = 0.01


class Interval(Model):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


class EstimateResult(Model):
    supported: bool
    """False if the log cannot support an estimate; the four estimates are then null."""
    reason: str | None
    decisions: int
    episodes: int
    excluded_decisions: int
    """Those left out because they are no newer than what the policy was trained on."""
    effective_sample_size: float
    """(Σw)²/Σw²: about how many episodes, or decisions, of the policy's own would tell as much."""
    mean_weight: float
    """Near 1, if the log holds its share of what the policy would do."""
    logged: Interval | None
    """What the logged decisions really earned."""
    ips: Interval | None = None
    self_normalised: Interval | None = None
    doubly_robust: Interval | None = None
    improvement: Interval | None = None
    """`doubly_robust` less `logged`."""


def estimate(log: Log, ratios: Vector64, q: Vector64, v: Vector64, per: Per, excluded: int = 0) -> EstimateResult:
    """`q` predicts each logged action's return (per decision, its reward), and `v` is q's mean under the policy.

    With wₜ the product of the ratios up to t (per decision, the one ratio), each episode gives
        IPS            Σ wₜ·rₜ                           (Horvitz and Thompson, 1952; Precup et al., 2000)
        doubly robust  Σ wₜ·(rₜ − qₜ) + wₜ₋₁·vₜ           (Dudík et al., 2011; Jiang and Li, 2016)
    which are unbiased for any `q` that was fitted on other episodes.
    """
    total, returns = log.by_episode, log.by_episode(log.rewards)
    if per == "episode":
        with np.errstate(over="ignore", invalid="ignore"):  # a weight near the limit leaves one effective sample anyway
            weights = np.nan_to_num(log.so_far(ratios, np.multiply).clip(max=1e50))
        earlier, counts = np.where(log.first, 1, np.roll(weights, 1)), np.ones(len(returns))
        final = mass = weights[np.roll(log.first, -1)]
        weighted, outcomes = final * returns, returns
    else:
        weights, earlier, counts = ratios, np.ones(len(log)), total(np.ones(len(log)))
        final, mass, weighted, outcomes = ratios, total(ratios), total(ratios * log.rewards), log.rewards

    effective = float(final.sum() ** 2 / max(final @ final, 1e-300))
    reason = _objection(effective, _ratio(mass, counts, final.max()), outcomes, len(returns))
    found = {"logged": _ratio(returns, counts) if len(returns) > 1 else None}
    if reason is None:
        robust = total(weights * (log.rewards - q) + earlier * v)
        # Large weights are rare, so a sample tends to show too little variance: allow for one more at the largest.
        spread, size = final.max() * outcomes.std(), final.max() * np.sqrt(np.mean(outcomes**2))
        found |= {
            "ips": _ratio(total(weights * log.rewards), counts, size),
            "self_normalised": _ratio(weighted, mass, spread),
            "doubly_robust": _ratio(robust, counts, spread),
            "improvement": _ratio(robust - returns, counts, spread),
        }
    counted = {"decisions": len(log), "episodes": len(returns), "excluded_decisions": excluded}
    verdict = {"supported": reason is None, "reason": reason}
    weighing = {"effective_sample_size": effective, "mean_weight": final.mean()}
    return EstimateResult.model_validate(verdict | counted | weighing | found)


def _ratio(tops: Vector64, bottoms: Vector64, extra: float = 0) -> Interval:
    """Σ tops / Σ bottoms over independent episodes, by the delta method. `extra` is one more residual."""
    value = tops.sum() / bottoms.sum()
    residuals = tops - value * bottoms
    margin = _Z * np.sqrt(residuals @ residuals + extra**2) / bottoms.sum()
    return Interval(value=value, low=value - margin, high=value + margin)


def _objection(effective: float, weight: Interval, outcomes: Vector64, episodes: int) -> str | None:
    if episodes < _LEAST_EFFECTIVE_SAMPLES:
        return f"too few episodes: {episodes}, where {_LEAST_EFFECTIVE_SAMPLES} are needed"
    if effective < _LEAST_EFFECTIVE_SAMPLES:
        message = f"the effective sample size is {effective:.1f}, where {_LEAST_EFFECTIVE_SAMPLES} is needed"
        return f"{message}: log more, explore more, or give the policy a trial"
    if abs(weight.value - 1) > max(weight.high - weight.low, _MEAN_WEIGHT_TOLERANCE):
        message = f"the weights average {weight.value:.3g} rather than 1"
        return f"{message}, so the log lacks much of what the policy would do: explore more, or give it a trial"
    if (unusual := len(outcomes) - np.unique(outcomes, return_counts=True)[1].max()) < _FEWEST_UNUSUAL_REWARDS:
        return f"only {unusual} rewards differ from the commonest, where {_FEWEST_UNUSUAL_REWARDS} are needed"
    return None
