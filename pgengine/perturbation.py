"""A policy's score with its parameters moved, which finite differences are made of."""

import numpy as np

from pgengine.collector import Collector
from pgengine.kernels.compile import Ints, Matrix64, Stream, Vector64
from pgengine.kernels.random import below
from pgengine.normalization import ObservationEncoder
from pgengine.objective import Objective
from pgengine.policy import Policy


def random_signs(stream: Stream, size: int) -> Vector64:
    """±1 in every coordinate, so that E[uuᵀ] = I."""
    return np.random.default_rng(below(stream, 2**52)).choice([-1.0, 1.0], size)


class Perturber:
    """Plays single episodes through a collector that is planned for one. Vectors cover the free parameters only."""

    def __init__(self, policy: Policy, objective: Objective, mode: int, free: Ints) -> None:
        self.weights, self.objective, self.mode, self.free = policy.weights, objective, mode, free

    def score(
        self, collector: Collector, shift: Vector64, episodes: int, luck: int, seen: ObservationEncoder | None = None
    ) -> float:
        """The same `luck` gives each episode the same random numbers, whatever the shift."""
        backend, parameters = self.weights.backend, self.weights.parameters
        start = backend.read(parameters)
        moved = start.copy()
        moved[self.free] += shift
        backend.write(parameters, moved)
        played: list[Matrix64] = []
        for episode in range(episodes):
            collector.restart(luck, episode)
            rollout = collector.collect(self.mode)
            played.append((collector.ended if len(collector.ended) else collector.running).copy())
            if seen:
                seen.observe(rollout.observations)
        backend.write(parameters, start)
        return self.objective.score(np.vstack(played))
