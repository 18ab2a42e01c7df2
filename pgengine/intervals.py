"""What several runs' scores say, and how surely.

The interquartile mean is that of Agarwal et al. (2021). Plain percentile intervals are too narrow for few runs, so
these are expanded as in Hesterberg (2015), "What teachers should know about the bootstrap".
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgengine.validation import Model

FEWEST_RUNS = 5
"""Even the whole range of four runs misses their true median one time in eight."""
_ENOUGH_RUNS = 8
_RESAMPLES = 4000
_Z = NormalDist().inv_cdf(0.975)
Interval = tuple[float, float]


class Summary(Model):
    metric: str
    runs: int
    left_out: int
    """Runs with no score: failed, cancelled or not finished."""
    scores: list[float]
    iqm: float
    """The mean without the lowest and the highest quarter of the runs."""
    mean: float
    interval: Interval | None
    """Of `iqm`, at 95%; null with fewer than 5 runs."""
    note: str | None
    """Why the numbers may mislead."""


class Comparison(Model):
    a: Summary
    b: Summary
    difference: float
    """a's `iqm` minus b's."""
    interval: Interval | None
    """Of `difference`, at 95%; null if a side has fewer than 5 runs."""
    verdict: Literal["a_better", "b_better", "within_noise", "too_few_runs"]
    message: str


def iqm(scores: ArrayLike) -> NDArray[np.float64]:
    """Over the last axis."""
    ordered = np.sort(np.asarray(scores, np.float64))
    count = ordered.shape[-1]
    return np.asarray(ordered[..., count // 4 : count - count // 4].mean(-1))


def student_t(freedom: int) -> float:
    """The 97.5% point, to 0.001 from 4 degrees of freedom (Abramowitz and Stegun, 26.7.5)."""
    terms = ((4, [1, 1]), (96, [5, 16, 3]), (384, [3, 19, 17, -15]), (92160, [79, 776, 1482, -1920, -945]))
    return _Z * (1 + sum(float(np.polyval(p, _Z**2)) / (d * freedom**k) for k, (d, p) in enumerate(terms, 1)))


def summarise(metric: str, scores: Sequence[float], left_out: int = 0) -> Summary:
    runs, notes = len(scores), []
    if runs < FEWEST_RUNS:
        notes.append(f"An interval needs at least {FEWEST_RUNS} runs.")
    elif runs < _ENOUGH_RUNS:
        notes.append(
            f"With under {_ENOUGH_RUNS} runs, the interval holds the truth somewhat less than 95% of the time."
        )
    if runs > 1 and min(scores) == max(scores):
        notes.append(f"All runs scored the same, yet up to {1 - 0.05 ** (1 / runs):.0%} of seeds could differ.")
    if left_out:
        notes.append(f"It leaves out {left_out} of {runs + left_out} runs, for having no score; failures flatter it.")
    return Summary(
        metric=metric,
        runs=runs,
        left_out=left_out,
        scores=list(scores),
        iqm=float(iqm(scores)),
        mean=float(np.mean(scores)),
        interval=_expanded(_bootstrap(scores, 0), runs) if runs >= FEWEST_RUNS else None,
        note=" ".join(notes) or None,
    )


def compare(a: Summary, b: Summary) -> Comparison:
    difference, runs = a.iqm - b.iqm, min(a.runs, b.runs)
    found = {"a": a, "b": b, "difference": difference, "interval": None, "verdict": "too_few_runs"}
    if runs < FEWEST_RUNS:
        message = f"Too few runs to tell a difference from noise: each side needs {FEWEST_RUNS}."
        return Comparison.model_validate(found | {"message": message})
    low, high = _expanded(_bootstrap(a.scores, 0) - _bootstrap(b.scores, 1), runs)
    rounding = 1e-12 * max(abs(a.iqm), abs(b.iqm))  # the means of five and of seven equal scores may differ
    if low > rounding:
        verdict, message = "a_better", f"A is better than B by {difference:.4g} ({low:.4g} to {high:.4g})."
    elif high < -rounding:
        verdict, message = "b_better", f"B is better than A by {-difference:.4g} ({-high:.4g} to {-low:.4g})."
    else:
        verdict, message = (
            "within_noise",
            f"The difference of {difference:.4g} is within noise ({low:.4g} to {high:.4g}).",
        )
    return Comparison.model_validate(found | {"interval": (low, high), "verdict": verdict, "message": message})


def _bootstrap(scores: Sequence[float], stream: int) -> NDArray[np.float64]:
    """The same scores, in any order, give the same answer."""
    return iqm(np.random.default_rng(stream).choice(sorted(scores), (_RESAMPLES, len(scores))))


def _expanded(estimates: NDArray[np.float64], runs: int) -> Interval:
    tail = NormalDist().cdf(-math.sqrt(runs / (runs - 1)) * student_t(runs - 1))
    low, high = np.quantile(estimates, [tail, 1 - tail])
    return float(low), float(high)
