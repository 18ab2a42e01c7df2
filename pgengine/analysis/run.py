"""Compares estimators of the policy gradient by variance, bias and direction, at equal numbers of episodes.

The gradient is that of the start value, J = E Σₜ γᵗ·rₜ up to the time limit. A run has three stages: it fits the
critics; if the problem is not finite, it estimates a reference from a large sample; then it draws the estimates.
"""

import math
from typing import Any

import numpy as np

from pgengine.analysis import exact
from pgengine.analysis.critics import FittedCritics
from pgengine.analysis.spec import AnalysisResult, AnalysisSpec, Estimator, Optimum, Reference
from pgengine.collector import Collector, Plan
from pgengine.envs.catalogue import finite_mdp, make_envs
from pgengine.envs.finite import FiniteMDP
from pgengine.errors import Diverged
from pgengine.kernels import estimators
from pgengine.kernels.compile import Matrix, Vector, Vector64
from pgengine.kernels.distributions import SAMPLE
from pgengine.kernels.experience import Rollout
from pgengine.kernels.random import below, new_stream
from pgengine.objective import Objective
from pgengine.perturbation import Perturber, random_signs
from pgengine.policy import Policy
from pgengine.results import Point
from pgengine.run import Run
from pgengine.seeding import Purpose
from pgengine.state import Stateful

_MOST_NUMBERS_LISTED = 2000


class Moments(Stateful):
    """The running mean and variance of vectors, by Welford's method, and their mean cosine with a reference."""

    saved = ("count", "mean", "squares", "cosine")

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.squares, self.cosine = 0, np.zeros(size), np.zeros(size), 0.0

    def add(self, vector: Vector64, reference: Vector64) -> None:
        self.count += 1
        deviation = vector - self.mean
        self.mean += deviation / self.count
        self.squares += deviation * (vector - self.mean)
        self.cosine += ((_cosine(vector, reference) or 0.0) - self.cosine) / self.count

    @property
    def variance(self) -> Vector64:
        return self.squares / max(self.count - 1, 1)

    @property
    def squared_error(self) -> Vector64:
        """Of the mean."""
        return self.variance / max(self.count, 1)


class GradientAnalysis(Run):
    """Its steps count episodes."""

    saved = ("batches", "stream", "critics", "reference", "moments")
    label = "gradient_analysis"

    def __init__(self, spec: AnalysisSpec, state: bytes | None = None, *, policy: Policy | None = None) -> None:
        self.spec, self.total_steps, self.batches = spec, spec.total_steps, 0
        self.policy = policy.frozen() if policy else spec.uniform_policy()
        self.free, self.stream = self.policy.info.network.places(), new_stream(spec.seed, Purpose.UPDATES)
        layout = self.policy.layout.within(spec)
        self.envs = make_envs(spec.environment, 1, spec.horizon, layout)
        self.batch_player, self.episode_player = (
            Collector(self.envs, self.policy, Plan(1, n * spec.horizon, n, adapt=False), new_stream(0), spec.gamma)
            for n in (spec.batch_episodes, 1)
        )
        self.perturber = Perturber(self.policy, Objective("start_value", spec.gamma), SAMPLE, self.free)
        self.critics = FittedCritics(self.policy, spec.seed, self.stream)
        self.reference = Moments(len(self.free))
        names = ["finite_difference", "reinforce", "baseline", "q_critic", *map(_gae, spec.lambdas), "no_discount"]
        self.moments = {name: Moments(len(self.free)) for name in names}
        self.mdp = finite_mdp(spec.environment) if spec.exact else None
        if self.mdp:
            self.reference.mean[:] = self._exact_gradient(self.mdp)
        if state is not None:
            self._restore(state)

    @property
    def steps(self) -> int:
        spec = self.spec
        drawn = max(0, self.batches - spec.critic_batches - spec.reference_batches)
        return spec.batch_episodes * (self.batches + drawn)  # finite differences play episodes of their own

    def close(self) -> None:
        self.envs.close()

    def _iterate(self, points: list[Point]) -> None:
        spec, stage = self.spec, self.batches - self.spec.critic_batches
        self.batch_player.restart(spec.seed, Purpose.ENVIRONMENTS, self.batches)
        rollout = self.batch_player.collect(SAMPLE)
        returns = self._advantages(rollout, np.zeros_like(rollout.log_probs), 1.0)
        self.batches += 1
        if stage < 0:
            self.critics.fit(rollout, returns, remaining=-stage / spec.critic_batches)
            return
        values = self.critics.v(rollout.features)
        pi = self.policy.distribution.likelihood(self.policy.actor.forward(rollout.features), rollout.actions)

        def estimate(weights: Vector) -> Vector64:
            return self._pull_back(self.policy.distribution.gradient(pi, weights)) * (
                len(weights) / spec.batch_episodes
            )

        if stage < spec.reference_batches:
            self.reference.add(estimate(rollout.discounts * (returns - values)), self.reference.mean)
            return
        weights = {"reinforce": returns, "baseline": returns - values, "q_critic": self.critics.q(rollout)}
        weights |= {_gae(lam): self._advantages(rollout, values, lam) for lam in spec.lambdas}
        found = {name: estimate(rollout.discounts * weight) for name, weight in weights.items()}
        found |= {"no_discount": estimate(returns - values), "finite_difference": self._finite_differences()}
        for name, gradient in found.items():
            if not np.isfinite(gradient).all():
                raise Diverged(f"{name} estimate")
            self.moments[name].add(gradient, self.reference.mean)
        count = self.moments["reinforce"].count
        if count > 1 and (count == spec.estimates or count % math.ceil(spec.estimates / 50) == 0):
            points += self._points({f"variance/{name}": each.variance.sum() for name, each in self.moments.items()})
            points += self._points({f"cosine/{name}": each.cosine for name, each in self.moments.items()})

    def _advantages(self, rollout: Rollout, values: Vector, lam: float) -> Vector:
        # Nothing counts after the time limit here, so it ends the return as a termination does.
        ends, advantages = rollout.terminated | rollout.truncated, np.empty_like(values)
        estimators.gae(
            rollout.rewards, 1.0, values, np.roll(values, -1), ends, ends, 1, self.spec.gamma, lam, advantages
        )
        return advantages

    def _finite_differences(self) -> Vector64:
        """Central, with common random numbers: per coordinate if the episodes go round, else along random signs."""
        size, pairs, epsilon = len(self.free), self.spec.batch_episodes // 2, self.spec.epsilon
        by_coordinate = size <= pairs
        total, uses = np.zeros(size), np.zeros(size)
        for pair in range(pairs):
            direction = np.eye(1, size, pair % size)[0] if by_coordinate else random_signs(self.stream, size)
            luck = below(self.stream, 2**52)
            up, down = (self.perturber.score(self.episode_player, e * direction, 1, luck) for e in (epsilon, -epsilon))
            total += (up - down) / (2 * epsilon) * direction
            uses += direction**2
        return total / uses

    def _pull_back(self, d_outputs: Matrix) -> Vector64:
        self.policy.actor.backward(d_outputs)
        weights = self.policy.weights
        return weights.backend.read(weights.gradient)[self.free].astype(np.float64)

    def _exact_gradient(self, mdp: FiniteMDP) -> Vector64:
        table = exact.table(self.policy)
        slopes = exact.solve(mdp, table, self.spec.gamma, self.spec.horizon).gradient
        self.policy.actor.forward(self.policy.encoder.encode(np.arange(len(table), dtype=np.float64)[:, None]))
        d_logits = table * (slopes - (table * slopes).sum(axis=1, keepdims=True))
        return self._pull_back(d_logits.astype(np.float32))

    def result(self) -> dict[str, Any]:
        reference, error = self.reference.mean, self.reference.squared_error
        found = AnalysisResult(
            parameters=len(self.free),
            reference=Reference(
                exact=self.mdp is not None,
                episodes=self.reference.count * self.spec.batch_episodes,
                norm=float(np.linalg.norm(reference)),
                standard_error=math.sqrt(error.sum()),
                gradient=_listed(reference),
            ),
            estimators=tuple(self._describe(name, moments) for name, moments in self.moments.items()),
            optimum=self._optimum(self.mdp) if self.mdp else None,
        )
        return found.model_dump(mode="json")

    def _describe(self, name: str, moments: Moments) -> Estimator:
        reference = self.reference.mean
        miss, error = moments.mean - reference, moments.squared_error + self.reference.squared_error
        # The floor is float32's rounding, for coordinates in which an estimator has no variance at all.
        floor = 1e-6 * max(abs(reference).max(), abs(moments.mean).max(), 1e-30)
        return Estimator(
            name=name,
            variance=float(moments.variance.sum()),
            variance_per_episode=float(moments.variance.sum()) * self.spec.batch_episodes,
            bias=math.sqrt(max(miss @ miss - error.sum(), 0)),
            largest_z=float((abs(miss) / np.maximum(np.sqrt(error), floor)).max()),
            cosine=moments.cosine,
            cosine_of_mean=_cosine(moments.mean, reference),
            mean=_listed(moments.mean),
            standard_errors=_listed(np.sqrt(moments.squared_error)),
        )

    def _optimum(self, mdp: FiniteMDP) -> Optimum:
        gamma, horizon = self.spec.gamma, self.spec.horizon
        ours, best = exact.table(self.policy), exact.optimum(mdp, gamma)
        here, there = exact.solve(mdp, ours, gamma, horizon), exact.solve(mdp, best, gamma, horizon)
        # Where states are seen apart, any mix of the best actions is as good as another.
        apart = (ours * (best == 0)).sum(axis=1) if mdp.fully_observed else abs(ours - best).sum(axis=1) / 2
        small = ours.size <= 2 * _MOST_NUMBERS_LISTED
        return Optimum(
            value=there.value,
            policy_value=here.value,
            value_gap=there.value - here.value,
            distance=float(apart @ here.visits / here.visits.sum()),
            probabilities=best.tolist() if small else None,
            policy_probabilities=ours.tolist() if small else None,
        )


def _gae(lam: float) -> str:
    return f"gae_{lam:g}"


def _cosine(a: Vector64, b: Vector64) -> float | None:
    lengths = float(np.linalg.norm(a) * np.linalg.norm(b))
    return float(a @ b) / lengths if lengths else None


def _listed(vector: Vector64) -> list[float] | None:
    return vector.tolist() if len(vector) <= _MOST_NUMBERS_LISTED else None
