"""What a job's curves say, in plain words.

Low entropy and a poor critic are also what a solved task looks like, so they count only while the return is not good.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from statistics import median, pstdev
from typing import Any, Literal

import gymnasium

from pgengine.validation import Model

RETURN, PER_STEP, SCORE = "rollout/ep_rew_mean", "rollout/reward_per_step", "eval/score"
ENTROPY, STD, KL, EXPLAINED = "train/entropy_loss", "train/std", "train/approx_kl", "train/explained_variance"
GREEDY, SAMPLED = "eval/greedy_mean_reward", "eval/sampled_mean_reward"
CURVES = (RETURN, PER_STEP, SCORE, ENTROPY, STD, KL, EXPLAINED, GREEDY, SAMPLED)
_FEWEST_POINTS = 8
Curves = Mapping[str, Sequence[float]]


class Finding(Model):
    code: str
    severity: Literal["error", "warning", "info"]
    title: str
    detail: str
    """The evidence."""
    advice: str
    curves: tuple[str, ...] = ()
    """Those that show it."""


_LOG = "The worker's log has the details. Resume the job once the cause is gone."
_FAILURES = {
    "diverged": (
        "The numbers blew up",
        "Lower learning_rate, and check that the environment gives no NaN or infinite observation or reward.",
    ),
    "hung": (
        "The environment stopped answering",
        "Look for a step or reset that blocks. If it is only slow, raise PGENGINE_HANG_SECONDS and resume the job.",
    ),
    "out_of_memory": (
        "The job ran out of memory",
        "Use fewer environments or a smaller buffer or network, or raise PGENGINE_MAX_JOB_MEMORY_BYTES.",
    ),
    "worker_lost": ("Its worker kept disappearing", "Check the workers' memory and connection, then resume the job."),
    "trainer_crashed": ("The training process crashed", f"A simulator's native code is the usual cause. {_LOG}"),
    "exception": ("The environment or the trainer raised an error", _LOG),
    "cannot_run": ("The worker cannot run this job", "Give it the same packages and settings as the API, and resume."),
    "unreadable_state": ("Its saved state cannot be read", "Upgrade the worker, or start a new job with init_from."),
}


def of_failure(code: str, message: str) -> Finding:
    title, advice = _FAILURES.get(code, ("The job failed", _LOG))
    return Finding(code=code, severity="error", title=title, detail=message, advice=advice)


def of_training(spec: Mapping[str, Any], steps: int, values: Mapping[str, Sequence[float | None]]) -> list[Finding]:
    """Worst first. `values` holds a few hundred points of those of CURVES that the job has, None for NaN."""
    curves = {name: [value for value in values.get(name, ()) if value is not None] for name in CURVES}
    found = list(_large_updates(curves[KL]))
    name = RETURN if len(curves[RETURN]) >= _FEWEST_POINTS else PER_STEP
    # Against an opponent that adapts, the return stays level however well the policy plays.
    in_a_game = spec.get("hyperparameters", {}).get("policy_averaging")
    with suppress(OverflowError):
        if len(curves[name]) >= _FEWEST_POINTS and not in_a_game and (trouble := _trouble(spec, steps, name, curves)):
            found += [*_causes(spec, curves), trouble]
    return [*found, *_remarks(curves, finished=steps >= spec["total_steps"])]


def _late(curve: Sequence[float]) -> float:
    """The middle value of the last quarter; NaN, which fails every comparison, if there are too few points."""
    return median(curve[-len(curve) // 4 :]) if len(curve) >= _FEWEST_POINTS else math.nan


def _warning(code: str, title: str, detail: str, advice: str, *curves: str) -> Finding:
    return Finding(code=code, severity="warning", title=title, detail=detail, advice=advice, curves=curves)


def _trouble(spec: Mapping[str, Any], steps: int, name: str, curves: Curves) -> Finding | None:
    curve = curves[name]
    quarter, start, late = len(curve) // 4, min(curve[:3]), _late(curve)
    # Of the recent points, whose spread is noise once the curve has levelled off.
    noise = pstdev(curve[-quarter:])
    peak = max(median(curve[first : first + 5]) for first in range(len(curve) - 4))
    if peak - late > max(0.5 * (peak - start), 6 * noise, 0.1 * abs(peak)):
        detail = f"The return in training reached {peak:.4g} and has fallen to {late:.4g}."
        advice = "Lower learning_rate or let it decay. The job's policy is its best checkpoint, so that is not lost."
        return _warning("return_fell", "The policy got worse", detail, advice, name)
    if spec.get("init_from") or steps < spec["total_steps"] / 2:  # it may be good already, or about to be
        return None
    goal = _goal(spec) if name == RETURN else None
    if goal is not None and late >= goal:
        return None
    if min(curve) == max(curve):
        detail = f"The return has been {late:.4g} throughout, so no action has looked better than another."
        advice = "Check the reward. If it is rare, reward progress too, raise ent_coef, or start from demonstrations."
        return _warning("no_reward_signal", "The reward never changed", detail, advice, name)
    if goal is None and spec.get("hyperparameters", {}).get("net_arch") == "tabular":
        return None  # it may have begun near the optimum, which its table shows exactly
    if goal is None:
        stuck = late <= start + 3 * noise
    else:
        way, lately = goal - start, late - median(curve[quarter : 2 * quarter])
        stuck = late < start + 0.25 * way and lately <= max(2 * noise, 0.005 * way)
    if stuck:
        detail = f"The return in training began at {curve[0]:.4g} and has levelled off at {late:.4g}."
        advice = (
            "Unless that is the best there is, try a learning_rate ten times higher or lower, or another algorithm."
        )
        return _warning("not_learning", "It is not getting better", detail, advice, name)
    return None


def _goal(spec: Mapping[str, Any]) -> float | None:
    """The return at which Gymnasium counts the environment as solved, if the job has not altered it."""
    environment = spec.get("environment") or {}
    registration = gymnasium.registry.get(environment.get("id", ""))
    as_registered = environment.get("kwargs") == {} and not environment.get("max_episode_steps")
    return registration.reward_threshold if registration and as_registered else None


def _large_updates(kl: Sequence[float]) -> Iterator[Finding]:
    if max(kl, default=0) > 1 or _late(kl) > 0.1:
        detail = f"One update moved the policy by a KL divergence of {max(kl):.2g}; 0.01 is usual."
        advice = "Lower learning_rate or n_epochs, or set target_kl to about 0.02."
        yield _warning("kl_too_high", "The updates are too large", detail, advice, KL)


def _causes(spec: Mapping[str, Any], curves: Curves) -> Iterator[Finding]:
    entropy, std, kl, explained = -_late(curves[ENTROPY]), *map(_late, (curves[STD], curves[KL], curves[EXPLAINED]))
    discrete = spec.get("action_space", {}).get("type") in ("discrete", "multi_discrete", "multi_binary")
    if (discrete and entropy < 0.05) or (curves[STD] and std < 0.05 * curves[STD][0]):
        measure = f"Its entropy is {abs(entropy):.2g}" if discrete else f"Its standard deviation is {std:.2g}"
        detail = f"{measure}, so it hardly tries other actions, and cannot find better ones."
        advice = "Raise ent_coef (0.01 is a start) or lower learning_rate."
        shown = ENTROPY if discrete else STD
        yield _warning("entropy_collapsed", "The policy stopped exploring", detail, advice, shown)
    elif kl < 1e-6 and max(curves[KL]) < 1e-4:
        detail = f"An update moves the policy by a KL divergence of {abs(kl):.1g}; 0.01 is usual."
        yield _warning("updates_too_small", "The policy hardly changes", detail, "Raise learning_rate.", KL)
    if explained < 0.05:
        detail = f"Its explained variance is {explained:.2f}, where 1 is perfect and 0 no better than a constant."
        advice = "Check that the observation shows what the reward depends on. Try a lower gamma or a larger net_arch."
        yield _warning("critic_explains_nothing", "The critic explains nothing", detail, advice, EXPLAINED)


def _remarks(curves: Curves, *, finished: bool) -> Iterator[Finding]:
    pairs = list(zip(curves[GREEDY][-3:], curves[SAMPLED][-3:], strict=False))
    if len(pairs) == 3 and all(sampled - greedy > 0.2 * max(abs(greedy), abs(sampled)) for greedy, sampled in pairs):
        yield Finding(
            code="sampled_beats_greedy",
            severity="info",
            title="Sampling beats the greedy action",
            detail=f"Sampled actions return {pairs[-1][1]:.4g}, and always taking the likeliest {pairs[-1][0]:.4g}.",
            advice="Leave deterministic unset in queries. If states look alike, frame stacking or memory may help.",
            curves=(GREEDY, SAMPLED),
        )
    scores = curves[SCORE]
    rising = len(scores) >= 6 and max(scores[:-2]) < scores[-2] < scores[-1]
    if finished and rising and scores[-1] - scores[-3] > 0.15 * (scores[-1] - min(scores)):
        yield Finding(
            code="still_improving",
            severity="info",
            title="It was still improving at the end",
            detail=f"The score rose from {scores[-3]:.4g} to {scores[-1]:.4g} over the last two evaluations.",
            advice="Resume the job with a higher total_steps.",
            curves=(SCORE,),
        )
