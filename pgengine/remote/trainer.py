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


class RemoteTrainer(Trainer):
    reproducible = False
    scores_greedy = False
    collector: RemoteCollector

    def __init__(self, spec: TrainSpec, state: bytes | None = None, *, feed: Feed, start: Policy | None = None) -> None:
        algorithm = sources.algorithm_for(spec, start)
        plan, objective = algorithm.plan(algorithm.hp, algorithm.task), algorithm.hp.maximised
        collector = RemoteCollector(feed, algorithm.policy, plan, objective.gamma, 2 * spec.n_eval_episodes)
        evaluator, warm = RecentEpisodes(collector, objective), False  # there are no episodes yet to score `start` by
        super().__init__(spec, state, sources.Source(algorithm, collector, evaluator, warm, sources.lineage(start)))
        self._finalists, self._marks = list[Policy](), list[float]()
        """Neither is saved: an interrupted exam starts again."""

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
        the last, the two play first, and the better goes on to the exam.
        """
        if not self._finalists:
            last, best = self.snapshot().frozen(deterministic=False), Policy.from_bytes(self.collector.best)
            self._finalists = [best] if best.info.step == self.steps else [last, best]
        final = len(self._finalists) == 1
        if not (exam := self.collector.examine(self._finalists[len(self._marks)])):
            return None
        result = summary(exam.episodes, self.algorithm.hp.maximised, False) if len(exam.episodes) else None
        if final:
            self.evaluation_due, self._finalists, self.collector.best = False, [], exam.policy.to_bytes()
            return Checkpoint(exam.policy.info.step, exam.policy, None, result, result) if result else None
        self._marks.append(result.score if result else -math.inf)
        if len(self._marks) == len(self._finalists):
            self._finalists, self._marks = [self._finalists[self._marks.index(max(self._marks))]], []
        return None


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
