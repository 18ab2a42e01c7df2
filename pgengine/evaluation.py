"""Scores a policy on episodes of its own, apart from training."""

import math

import numpy as np

from pgengine.collector import Collector
from pgengine.envs.catalogue import EnvironmentSpec, is_compiled, make_envs, time_limit
from pgengine.errors import Diverged
from pgengine.kernels.distributions import GREEDY, SAMPLE
from pgengine.kernels.experience import CUT_SHORT, ENV, LENGTH, RETURN
from pgengine.kernels.random import new_stream
from pgengine.policy import Policy
from pgengine.results import Evaluation

_STEPS_AT_ONCE = 20


class Evaluator:
    def __init__(self, environment: EnvironmentSpec, episodes: int, max_steps: int) -> None:
        self.episodes = episodes
        self.cutoff = None if time_limit(environment) else max_steps
        # Compiled episodes run side by side. Another simulator may be costly to build, so one plays them in turn.
        self.width = episodes if is_compiled(environment.id) else 1
        self.envs = make_envs(environment, self.width, time_limit(environment) or max_steps)

    def evaluate(self, policy: Policy, deterministic: bool, seed: int, *purpose: int) -> Evaluation:
        """The same seed and purpose give the same episodes."""
        self.envs.reset(seed, *purpose, 0)
        collector = Collector(self.envs, policy, _STEPS_AT_ONCE, new_stream(seed, *purpose, 1), learning=False)
        # Each environment gives its first episodes: taking the first to finish overall would favour short ones.
        owed = [self.episodes // self.width] * self.width
        finished: list[list[float]] = []
        while len(finished) < self.episodes:
            for episode in collector.collect(GREEDY if deterministic else SAMPLE)[1].tolist():
                if owed[int(episode[ENV])]:
                    owed[int(episode[ENV])] -= 1
                    finished.append(episode)
        table = np.array(finished)
        mean, std = float(table[:, RETURN].mean()), float(table[:, RETURN].std())
        if not math.isfinite(mean + std):
            raise Diverged("evaluation's return")
        return Evaluation(
            score=mean,
            mean_return=mean,
            std_return=std,
            mean_length=float(table[:, LENGTH].mean()),
            episodes=self.episodes,
            deterministic=deterministic,
            cut_off=int(table[table[:, LENGTH] == self.cutoff, CUT_SHORT].sum()),
        )
