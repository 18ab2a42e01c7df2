"""A training run as a state machine: advance it, read its reports, save it, take it up again."""

import math
import time

import numpy as np
from numba.core.config import NUMBA_DEFAULT_NUM_THREADS  # the cores that this process may run on

from pgengine import warm_start
from pgengine.actors import ActorPool
from pgengine.algorithms import ALGORITHMS
from pgengine.collector import Collector
from pgengine.demonstrations import DemonstrationCollector, Demonstrations, HeldOutEvaluator
from pgengine.envs.catalogue import EnvironmentSpec, make_envs
from pgengine.errors import Diverged, InvalidInput
from pgengine.evaluation import Evaluator
from pgengine.kernels.random import new_stream
from pgengine.policy import Policy
from pgengine.remote.collector import Feed, RecentEpisodes, RemoteCollector
from pgengine.results import Point
from pgengine.run import Checkpoint, Run
from pgengine.seeding import Purpose
from pgengine.spec import TrainSpec


class Trainer(Run):
    """The same spec gives the same bits on the same type of CPU, however often the run is saved and taken up again.

    `start` is the policy that the spec's `init_from` names, and `demonstrations` the rows of its `dataset`.
    A remote environment needs a `feed`.
    """

    saved = ("best_score", "algorithm", "collector")

    def __init__(
        self,
        spec: TrainSpec,
        state: bytes | None = None,
        *,
        start: Policy | None = None,
        demonstrations: Demonstrations | None = None,
        feed: Feed | None = None,
    ) -> None:
        self.spec, self.total_steps, kind = spec, spec.total_steps, ALGORITHMS[spec.algorithm]
        hp = kind.Hyperparameters.model_validate(spec.hyperparameters)
        task = spec.task
        self.algorithm, plan, cores = (
            kind(hp, task, spec.seed),
            kind.plan(hp, task),
            hp.cores or NUMBA_DEFAULT_NUM_THREADS,
        )
        policy, self.backend, self.best_score = self.algorithm.policy, self.algorithm.backend.name, -math.inf
        if start:
            warm_start.adopt(policy, start)
        self.algorithm.begin(warm=start is not None)

        def collector(number: int, actor: Policy) -> Collector:
            assert isinstance(spec.environment, EnvironmentSpec)
            share, overlap = max(1, cores // (plan.actors or 1)), plan.actors > 1 and cores > 1
            envs = make_envs(spec.environment, plan.n_envs, task.time_limit, policy.layout, share, overlap)
            if state is None:
                envs.reset(spec.seed, Purpose.ENVIRONMENTS, number)
            return Collector(envs, actor, plan, new_stream(spec.seed, Purpose.ACTIONS, number), hp.maximised.gamma)

        self.evaluator: Evaluator | HeldOutEvaluator | RecentEpisodes
        self.collector: Collector | ActorPool | DemonstrationCollector | RemoteCollector
        if isinstance(spec.environment, EnvironmentSpec):
            settings = hp.maximised, spec.n_eval_episodes, spec.eval_max_steps, plan.n_envs, cores
            self.evaluator = Evaluator(spec.environment, policy.layout, *settings)
        elif demonstrations:
            demonstrations, *held_out = demonstrations.split(spec.seed)
            self.evaluator = HeldOutEvaluator(*held_out)
        if demonstrations:
            self.collector = DemonstrationCollector(
                demonstrations, policy, plan.n_steps, new_stream(spec.seed, Purpose.ACTIONS)
            )
        elif task.remote:
            if feed is None:
                raise InvalidInput.of("environment", "remote simulators need a server to connect to")
            self.collector = RemoteCollector(feed, policy, plan, hp.maximised.gamma, 2 * spec.n_eval_episodes)
            self.evaluator, self.reproducible = RecentEpisodes(self.collector, hp.maximised), False
        else:
            self.collector = ActorPool(policy, plan.actors, collector) if plan.actors else collector(0, policy)

        self.label = spec.algorithm
        if state is not None:
            self._restore(state)
            self.reproducible &= self.collector.restored_exactly
        self._last_log = time.perf_counter(), self.steps

    @property
    def steps(self) -> int:
        return self.collector.steps

    def snapshot(self) -> Policy:
        return self.algorithm.published().frozen(step=self.steps)

    def close(self) -> None:
        self.collector.close()
        self.evaluator.close()

    def _iterate(self, points: list[Point]) -> Checkpoint | None:
        spec, before = self.spec, self.collector.steps
        if isinstance(self.collector, RemoteCollector):
            if not self.collector.ready(self.algorithm.mode(before), spec.total_steps):
                return None
        elif spec.init_from and self.best_score == -math.inf:
            return self._evaluate()  # so that the job's policy is never worse than the one that it started from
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
        checkpoint = self._evaluate()
        points += self._points(_curves(checkpoint))
        return checkpoint

    def _evaluate(self) -> Checkpoint:
        self._check()
        policy, seed = self.snapshot(), self.spec.seed
        # All checkpoints play the same episodes, so that luck plays less part in which of them wins.
        greedy = self.evaluator.evaluate(policy, True, seed, Purpose.SELECTION) if self.evaluator.plays else None
        sampled = self.evaluator.evaluate(policy, False, seed, Purpose.SELECTION)
        better = greedy if greedy and greedy.score >= sampled.score else sampled
        confirmed = None
        if better.score >= self.best_score:  # a tie goes to the one that has trained longer
            if self.evaluator.plays or better.episodes:  # else it is only a stand-in until episodes have ended
                self.best_score = better.score
            confirmed = self.evaluator.evaluate(policy, better.deterministic, seed, Purpose.CONFIRMATION, self.steps)
        return Checkpoint(self.steps, policy.frozen(deterministic=better.deterministic), greedy, sampled, confirmed)

    def _check(self) -> None:
        """No policy with NaN in it may be saved or served."""
        policy = self.algorithm.policy
        if not np.isfinite(policy.encoder.moments).all():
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
    }
    return {name: value for name, value in curves.items() if value is not None}
