"""Training that waits for simulators, is scored by their episodes, and ends with an exam."""

import math

from pgengine import sources
from pgengine.errors import Diverged
from pgengine.evaluation import summary
from pgengine.kernels.experience import LENGTH
from pgengine.objective import Objective
from pgengine.policy import Policy
from pgengine.remote.collector import Feed, RemoteCollector
from pgengine.results import Evaluation, Point
from pgengine.run import Checkpoint
from pgengine.seeding import Purpose
from pgengine.spec import TrainSpec
from pgengine.trainer import Trainer

_LAST, _BEST, _FINAL = range(3)  # the exam's rounds


class RemoteTrainer(Trainer):
    saved = ("round", "last_score")
    reproducible = False
    scores_greedy = False
    collector: RemoteCollector

    def __init__(self, spec: TrainSpec, state: bytes | None = None, *, feed: Feed, start: Policy | None = None) -> None:
        algorithm = sources.algorithm_for(spec, start)
        plan, objective = algorithm.plan(algorithm.hp, algorithm.task), algorithm.hp.maximised
        collector = RemoteCollector(feed, algorithm.policy, plan, objective.gamma, 2 * spec.n_eval_episodes)
        evaluator, warm = RecentEpisodes(collector, objective), False  # there are no episodes yet to score `start` by
        self.round, self.last_score = _LAST, 0.0
        super().__init__(spec, state, sources.Source(algorithm, collector, evaluator, warm, sources.lineage(start)))

    def _iterate(self, points: list[Point]) -> Checkpoint | None:
        if self.evaluation_due:
            return self._examine()
        ready = self.collector.ready(self.algorithm.mode(self.steps), self.total_steps)
        return super()._iterate(points) if ready else None

    def _evaluate(self, points: list[Point]) -> Checkpoint:
        checkpoint = super()._evaluate(points)
        if not checkpoint.sampled.episodes:  # its score only stands in until some have ended
            self.best_score, self.reached = -math.inf, False
            return checkpoint
        if checkpoint.confirmed:
            self.collector.best = checkpoint.policy.to_bytes()
        self.evaluation_due = self.done  # the exam
        return checkpoint

    def _examine(self) -> Checkpoint | None:
        """The job's policy, scored by its own episodes.

        Those of training mix the policies before a checkpoint, so it may be the best by their merit. Unless it is also
        the last, the two play first, and the better goes on to the final.
        """
        collector = self.collector
        if not collector.exam:
            best = Policy.from_bytes(collector.best)
            self.round = _FINAL if best.info.step == self.steps else self.round
            collector.begin_exam(self._last() if self.round == _LAST else best)
        if not (exam := collector.examine()):
            return None
        result = summary(exam.episodes, self.algorithm.hp.maximised, False) if len(exam.episodes) else None
        if self.round == _FINAL:
            self.round, self.evaluation_due = _LAST, False
            return Checkpoint(exam.policy.info.step, exam.policy, None, result, result) if result else None
        score = result.score if result else -math.inf
        if self.round == _LAST:
            self.last_score = score
        elif self.last_score >= score:
            collector.best = self._last().to_bytes()
        self.round += 1
        return None

    def _last(self) -> Policy:
        return self.snapshot().frozen(deterministic=False)


class RecentEpisodes:
    """Scores the policy in training by the simulators' latest episodes: their time may be too dear to spend on more.

    Every other episode picks the best checkpoint, and the rest stand for it until its exam.
    """

    def __init__(self, collector: RemoteCollector, objective: Objective) -> None:
        self._collector, self._objective = collector, objective

    def evaluate(self, policy: Policy, deterministic: bool, seed: int, *purpose: int) -> Evaluation:
        collector = self._collector
        episodes = collector.episodes[collector.episodes[:, LENGTH] > 0]
        if len(episodes) > 1:
            return summary(episodes[purpose[0] == Purpose.CONFIRMATION :: 2], self._objective, deterministic)
        score = collector.reward / collector.steps
        if not math.isfinite(score):
            raise Diverged("reward")
        return Evaluation(metric="reward_per_step", score=score, episodes=0, deterministic=deterministic)

    def close(self) -> None:
        """There is nothing to release."""
