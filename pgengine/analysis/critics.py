"""v and Q of a fixed policy, fitted to Monte Carlo returns from what the policy itself sees."""

import numpy as np

from pgengine.algorithms.critics import ActionCritic, StateCritic
from pgengine.kernels.compile import Matrix, Stream, Vector
from pgengine.kernels.experience import Rollout
from pgengine.kernels.random import below, new_stream
from pgengine.networks.architecture import Architecture
from pgengine.networks.on_kernels import KernelBackend
from pgengine.networks.optimizer import Optimizer
from pgengine.networks.weights import Weights
from pgengine.policy import Policy
from pgengine.seeding import Purpose
from pgengine.state import Stateful, prefixed

_STEPS_PER_BATCH, _ROWS_PER_STEP = 10, 256


class FittedCritics(Stateful):
    """Tables if the observation and the action are discrete, else small networks."""

    saved = ("weights", "optimizer", "centre", "spread")

    def __init__(self, policy: Policy, seed: int, stream: Stream) -> None:
        tabular = policy.info.observation_space.type == policy.info.action_space.type == "discrete"
        hidden, self._rate = ((), 0.02) if tabular else ((64, 64), 0.003)
        v = Architecture(inputs=policy.layout.seen, hidden=hidden, outputs=1, activation="tanh", bias=not tabular)
        q, rng = (
            ActionCritic.architecture(v, policy.distribution),
            np.random.default_rng(new_stream(seed, Purpose.WEIGHTS)),
        )
        self.weights = Weights(KernelBackend(), v=v, q=q)
        self.weights.load_state_dict(
            prefixed("v", v.initial_weights(rng, 0.1)) | prefixed("q", q.initial_weights(rng, 0.1))
        )
        self.optimizer, self._stream = Optimizer(self.weights, "adam", None, epsilon=1e-8), stream
        self._v, self._q = (
            StateCritic(self.weights.networks["v"]),
            ActionCritic(self.weights.networks["q"], policy, stream),
        )
        self.centre, self.spread = 0.0, 1.0

    def fit(self, rollout: Rollout, returns: Vector, remaining: float) -> None:
        """`remaining` is the share of the fitting still to come, which the step size follows down to 0."""
        if not self.optimizer.count:
            self.centre, self.spread = float(returns.mean()), float(returns.std()) or 1.0
        rng = np.random.default_rng(below(self._stream, 2**52))
        for rows in rng.integers(len(returns), size=(_STEPS_PER_BATCH, _ROWS_PER_STEP)):
            targets = (returns[rows] - self.centre) / self.spread
            for critic in (self._v, self._q):
                critic.regress(rollout.features[rows], rollout.actions[rows], targets, 1.0)
            self.optimizer.step(self._rate * remaining)

    def v(self, features: Matrix) -> Vector:
        return self._in_units(self._v.predict(features))

    def q(self, rollout: Rollout) -> Vector:
        return self._in_units(self._q.predict(rollout.features, rollout.actions))

    def _in_units(self, values: Vector) -> Vector:
        return np.float32(self.centre) + np.float32(self.spread) * values
