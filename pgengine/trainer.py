"""A training run as a state machine: advance it, read its reports, save it, take it up again."""

import math
import time
from typing import NamedTuple

import numpy as np

from pgengine import archive
from pgengine.algorithms import ALGORITHMS
from pgengine.algorithms.base import Task
from pgengine.collector import Collector
from pgengine.envs.adapter import GymnasiumEnvs
from pgengine.envs.catalogue import make_envs, time_limit
from pgengine.errors import Diverged, InvalidFile, InvalidInput
from pgengine.evaluation import Evaluator
from pgengine.kernels.experience import LENGTH, RETURN
from pgengine.kernels.random import new_stream
from pgengine.policy import Policy
from pgengine.results import Evaluation, Point
from pgengine.seeding import Purpose
from pgengine.spec import TrainSpec
from pgengine.state import Stateful

_RECENT_EPISODES = 100


class Checkpoint(NamedTuple):
    step: int
    policy: Policy
    greedy: Evaluation
    sampled: Evaluation
    confirmed: Evaluation | None
    """Set if this is the best so far: its better mode on fresh episodes, which being picked has not inflated."""

    @property
    def evaluation(self) -> Evaluation:
        return self.greedy if self.policy.info.deterministic else self.sampled


class Report(NamedTuple):
    points: list[Point]
    checkpoint: Checkpoint | None


class Trainer(Stateful):
    """The same spec gives the same bits on the same type of CPU, however often the run is saved and taken up again."""

    saved = ("steps", "episodes", "recent", "best_score", "reproducible", "algorithm", "collector")

    def __init__(self, spec: TrainSpec, state: bytes | None = None) -> None:
        self.spec, kind = spec, ALGORITHMS[spec.algorithm]
        hp = kind.Hyperparameters.model_validate(spec.hyperparameters)
        self.algorithm = kind(hp, spec.task, spec.seed)
        self.backend = self.algorithm.backend.name
        envs = make_envs(spec.environment, hp.n_envs, time_limit(spec.environment))
        if (
            isinstance(envs, GymnasiumEnvs)
            and Task(spec.environment.id, envs.observation_space, envs.action_space) != spec.task
        ):
            envs.close()
            raise InvalidInput.of("environment", "its spaces are no longer those that the job was submitted with")
        stream = new_stream(spec.seed, Purpose.ACTIONS)
        self.collector = Collector(envs, self.algorithm.policy, kind.rollout_steps(hp), stream, learning=True)
        self.evaluator = Evaluator(spec.environment, spec.n_eval_episodes, spec.eval_max_steps)
        self.steps = self.episodes = 0
        self.recent = np.zeros((_RECENT_EPISODES, 2))
        self.best_score, self.reproducible = -math.inf, True
        if state is None:
            envs.reset(spec.seed, Purpose.ENVIRONMENTS)
        else:
            self._restore(state)
        self._last_log = time.perf_counter(), self.steps

    @property
    def done(self) -> bool:
        return self.steps >= self.spec.total_steps

    def advance(self, seconds: float = 0.2) -> Report:
        """Runs whole iterations until the time is up or a checkpoint is due. Where it returns changes no result."""
        deadline, points = time.perf_counter() + seconds, list[Point]()
        try:
            with np.errstate(all="ignore"):  # what overflows is caught by name, and ends the run
                while not self.done:
                    checkpoint = self._iterate(points)
                    if checkpoint or time.perf_counter() >= deadline:
                        self._check_weights()
                        return Report(points, checkpoint)
        except Diverged as error:
            error.step = self.steps
            raise
        return Report(points, None)

    def snapshot(self) -> Policy:
        """The policy as it is now, unevaluated."""
        return self.algorithm.policy.frozen(step=self.steps)

    def state(self) -> bytes:
        return archive.pack("trainer state", {"algorithm": self.spec.algorithm}, self.state_dict())

    def close(self) -> None:
        self.collector.envs.close()
        self.evaluator.envs.close()

    def _iterate(self, points: list[Point]) -> Checkpoint | None:
        spec, before = self.spec, self.steps
        self.steps += len(self.collector.rollout.rewards)
        rollout, ended = self.collector.collect(self.algorithm.exploration(before))
        if len(ended):
            self.episodes += len(ended)
            self.recent = np.concatenate([self.recent, ended[:, RETURN : LENGTH + 1]])[-_RECENT_EPISODES:]
        done = self.done
        log = done or self.steps // spec.log_freq > before // spec.log_freq
        metrics = self.algorithm.update(rollout, self.steps, log)
        if log:
            points += self._points({f"train/{name}": value for name, value in metrics.items()} | self._progress())
        if not (done or self.steps // spec.eval_freq > before // spec.eval_freq):
            return None
        checkpoint = self._evaluate()
        greedy, sampled = checkpoint.greedy, checkpoint.sampled
        points += self._points(
            {
                "eval/mean_reward": checkpoint.evaluation.mean_return,
                "eval/mean_ep_length": checkpoint.evaluation.mean_length,
                "eval/greedy_mean_reward": greedy.mean_return,
                "eval/sampled_mean_reward": sampled.mean_return,
            }
        )
        return checkpoint

    def _progress(self) -> dict[str, float]:
        then, steps_then = self._last_log
        self._last_log = now, _ = time.perf_counter(), self.steps
        metrics = {"time/fps": (self.steps - steps_then) / (now - then)}
        if self.episodes:
            mean_return, mean_length = self.recent[-self.episodes :].mean(axis=0)
            metrics |= {"rollout/ep_rew_mean": mean_return, "rollout/ep_len_mean": mean_length}
        return metrics

    def _points(self, metrics: dict[str, float]) -> list[Point]:
        return [
            Point(name, self.steps, float(value) if math.isfinite(value) else None) for name, value in metrics.items()
        ]

    def _evaluate(self) -> Checkpoint:
        self._check_weights()
        policy, seed = self.snapshot(), self.spec.seed
        # All checkpoints play the same episodes, so that luck plays less part in which of them wins.
        greedy, sampled = (self.evaluator.evaluate(policy, mode, seed, Purpose.SELECTION) for mode in (True, False))
        better = greedy if greedy.score >= sampled.score else sampled
        confirmed = None
        if better.score >= self.best_score:  # a tie goes to the one that has trained longer
            self.best_score = better.score
            confirmed = self.evaluator.evaluate(policy, better.deterministic, seed, Purpose.CONFIRMATION, self.steps)
        return Checkpoint(self.steps, policy.frozen(deterministic=better.deterministic), greedy, sampled, confirmed)

    def _check_weights(self) -> None:
        """No policy with NaN in it may be saved or served."""
        policy = self.algorithm.policy
        if not np.isfinite(policy.encoder.moments).all():
            raise Diverged("observations' variance")
        if not math.isfinite(policy.weights.backend.norm(policy.weights.parameters)):
            raise Diverged("norm of the weights")

    def _restore(self, state: bytes) -> None:
        header, arrays = archive.unpack("trainer state", state)
        shapes = {name: array.shape for name, array in self.state_dict().items() if array.size}
        if header["algorithm"] != self.spec.algorithm or any(
            name not in arrays or arrays[name].shape != shape for name, shape in shapes.items()
        ):
            raise InvalidFile("the trainer state is from a run with other settings")
        self.load_state_dict(arrays)
        self.reproducible &= not self.collector.envs.restarted
