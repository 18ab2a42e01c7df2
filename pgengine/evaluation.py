"""Scores a policy on episodes of its own, apart from training."""

import math

import numpy as np

from pgengine.collector import Collector, Plan
from pgengine.envs.catalogue import EnvironmentSpec, is_compiled, make_envs, time_limit
from pgengine.envs.compiled import CompiledEnvs
from pgengine.errors import Diverged
from pgengine.kernels.compile import Matrix64
from pgengine.kernels.distributions import GREEDY, SAMPLE
from pgengine.kernels.experience import CUT_SHORT, ENV, LENGTH, RETURN
from pgengine.kernels.random import new_stream
from pgengine.layout import Layout
from pgengine.objective import Objective
from pgengine.policy import Policy
from pgengine.results import Evaluation

_STEPS_AT_ONCE = 20


class Evaluator:
    def __init__(
        self,
        environment: EnvironmentSpec,
        layout: Layout,
        objective: Objective,
        episodes: int,
        max_steps: int,
        copies: int = 1,
        cores: int = 1,
    ) -> None:
        """Compiled episodes all run side by side. Another simulator may be costly to build, so `copies` take turns."""
        self.episodes, self.objective = episodes, objective
        self.cutoff = None if time_limit(environment) else max_steps
        copies = episodes if is_compiled(environment.id) else min(copies, episodes)
        self.envs = make_envs(environment, copies, time_limit(environment) or max_steps, layout, cores)
        self.plan = Plan(copies, _STEPS_AT_ONCE if isinstance(self.envs, CompiledEnvs) else 1, adapt=False)

    def evaluate(self, policy: Policy, deterministic: bool, seed: int, *purpose: int) -> Evaluation:
        """The same seed and purpose give the same episodes."""
        objective = self.objective
        collector = Collector(self.envs, policy, self.plan, new_stream(seed), objective.gamma)
        collector.restart(seed, *purpose)
        # Each environment gives its first episodes: taking the first to finish overall would favour short ones.
        owed = [len(range(n, self.episodes, self.plan.n_envs)) for n in range(self.plan.n_envs)]
        finished: list[list[float]] = []
        while len(finished) < self.episodes:
            collector.collect(GREEDY if deterministic else SAMPLE)
            for episode in collector.ended.tolist():
                if owed[int(episode[ENV])]:
                    owed[int(episode[ENV])] -= 1
                    finished.append(episode)
        return summary(np.array(finished), objective, deterministic, self.cutoff)

    def close(self) -> None:
        self.envs.close()


def summary(episodes: Matrix64, objective: Objective, deterministic: bool, cutoff: int | None = None) -> Evaluation:
    score, mean, std = objective.score(episodes), float(episodes[:, RETURN].mean()), float(episodes[:, RETURN].std())
    if not math.isfinite(mean + std):
        raise Diverged("evaluation's return")
    return Evaluation(
        metric=objective.metric,
        score=score,
        average_value=score / (1 - objective.gamma) if objective.name == "average_value" else None,
        mean_return=mean,
        std_return=std,
        mean_length=float(episodes[:, LENGTH].mean()),
        episodes=len(episodes),
        deterministic=deterministic,
        cut_off=int(episodes[episodes[:, LENGTH] == cutoff, CUT_SHORT].sum()),
    )
