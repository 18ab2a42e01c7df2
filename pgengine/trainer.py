"""A training run as a state machine: advance it, read its reports, save it, take it up again."""

import math
import time
from typing import ClassVar

import numpy as np

from pgengine import sources
from pgengine.crew import Crew
from pgengine.errors import Diverged
from pgengine.policy import Policy
from pgengine.results import Point
from pgengine.run import Checkpoint, Run
from pgengine.seeding import Purpose
from pgengine.spec import Training


class Trainer(Run):
    """The same spec gives the same bits on the same type of CPU, however often the run is saved and taken up again.

    With no `source`, it starts from nothing in the spec's environment.
    """

    saved: ClassVar[tuple[str, ...]] = ("best_score", "evaluation_due", "algorithm", "collector")
    scores_greedy: ClassVar[bool] = True

    def __init__(self, spec: Training, state: bytes | None = None, source: sources.Source | None = None) -> None:
        source = source or sources.from_environment(spec, resumed=state is not None)
        self.spec, self.total_steps, self.label, self.best_score = spec, spec.total_steps, spec.algorithm, -math.inf
        self.algorithm, self.collector, self.evaluator = source.algorithm, source.collector, source.evaluator
        self._samples, self._lineage = source.samples, {"trained_on": source.trained_on} if source.trained_on else {}
        self.backend = self.algorithm.policy.weights.backend.name
        if self.backend == "kernels":
            self.crew = Crew(sources.cores_for(self.algorithm.hp.cores))
        # At the start, so that the job's policy is never worse than the one that it started from.
        self.evaluation_due = source.warm
        if state is not None:
            self._restore(state)
            self.reproducible &= self.collector.restored_exactly
        self._last_log = time.perf_counter(), self.steps

    @property
    def steps(self) -> int:
        return self.collector.steps

    @property
    def done(self) -> bool:
        return (self.reached or self.collector.steps >= self.total_steps) and not self.evaluation_due

    def snapshot(self) -> Policy:
        return self.algorithm.published().frozen(step=self.steps, **self._lineage)

    def close(self) -> None:
        self.collector.close()
        self.evaluator.close()

    def _iterate(self, points: list[Point]) -> Checkpoint | None:
        if self.evaluation_due:
            return self._evaluate(points)
        spec, before = self.spec, self.collector.steps
        experience, steps = self.algorithm.collect(self.collector), self.collector.steps
        done = steps >= spec.total_steps
        log = done or steps // spec.log_freq > before // spec.log_freq
        metrics = self.algorithm.update(experience, steps, log)
        if log:
            then, steps_then = self._last_log
            self._last_log = now, _ = time.perf_counter(), steps
            points += self._points({f"train/{name}": value for name, value in metrics.items()})
            points += self._points(self.collector.metrics() | {"time/fps": (steps - steps_then) / (now - then)})
        if not (done or steps // spec.eval_freq > before // spec.eval_freq):
            return None
        self.evaluation_due = True
        return self._evaluate(points)

    def _evaluate(self, points: list[Point]) -> Checkpoint:
        """If it stalls, it stays due."""
        self._check()
        policy, seed = self.snapshot(), self.spec.seed
        # All checkpoints play the same episodes, so that luck plays less part in which of them wins.
        greedy = self.evaluator.evaluate(policy, True, seed, Purpose.SELECTION) if self.scores_greedy else None
        sampled = self.evaluator.evaluate(policy, False, seed, Purpose.SELECTION)
        better = greedy if greedy and greedy.score >= sampled.score else sampled
        confirmed = None
        if better.score >= self.best_score:  # a tie goes to the one that has trained longer
            confirmed = self.evaluator.evaluate(policy, better.deterministic, seed, Purpose.CONFIRMATION, self.steps)
            self.best_score = better.score
            # Not by `confirmed`, which being the reason to stop would inflate.
            self.reached = self.spec.target_score is not None and better.score >= self.spec.target_score
        policy, self.evaluation_due = policy.frozen(deterministic=better.deterministic), False
        checkpoint = Checkpoint(self.steps, policy, greedy, sampled, confirmed, self._samples())
        points += self._points(_curves(checkpoint) if self.steps else {})
        return checkpoint

    def _check(self) -> None:
        """No policy with NaN in it may be saved or served."""
        policy = self.algorithm.policy
        if isinstance(policy, Policy) and not np.isfinite(policy.encoder.moments).all():
            raise Diverged("observations' variance")
        if not math.isfinite(policy.weights.backend.norm(policy.weights.parameters)):
            raise Diverged("norm of the weights")


def _curves(checkpoint: Checkpoint) -> dict[str, float]:
    better = checkpoint.evaluation
    curves = {
        "eval/score": better.score,
        "eval/average_value": better.average_value,
        "eval/mean_reward": better.mean_return,
        "eval/mean_ep_length": better.mean_length,
        "eval/greedy_mean_reward": checkpoint.greedy.mean_return if checkpoint.greedy else None,
        "eval/sampled_mean_reward": checkpoint.sampled.mean_return,
        "eval/kl": better.kl,
        **{f"eval/reward/{name}": mean for name, mean in (better.rewards or {}).items()},
    }
    return {name: value for name, value in curves.items() if value is not None}
