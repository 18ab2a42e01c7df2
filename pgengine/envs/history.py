"""Environments whose rows also hold what the policy remembers of the episode: older frames, and recurrent memory."""

import numpy as np

from pgengine.envs.vector import VectorEnv
from pgengine.kernels.compile import Flags, Matrix, Matrix64, Vector64
from pgengine.layout import Layout
from pgengine.state import State

_TAGS = 2**24  # as many whole numbers as float32 tells apart


class WithHistory(VectorEnv):
    saved = ("envs", "observations", "clocks")

    def __init__(self, envs: VectorEnv, layout: Layout) -> None:
        self.envs, self.layout, n_envs = envs, layout, len(envs.observations)
        self.observations, self.clocks = np.zeros((n_envs, layout.width)), np.zeros(n_envs, np.int64)
        self.memory: Matrix | None = None
        """After the actor's step on `observations`. The collector sets it before each `step`."""
        self._next = envs.observations.copy()

    def reset(self, seed: int, *purpose: int) -> None:
        self.envs.reset(seed, *purpose)
        self.clocks[:] = 0
        self.observations[:] = self._rows(self.envs.observations)

    def step(
        self, controls: Matrix64, next_observations: Matrix64, rewards: Vector64, terminated: Flags, truncated: Flags
    ) -> None:
        self.envs.step(controls, self._next, rewards, terminated, truncated)
        self.clocks += 1
        next_observations[:] = self._rows(self._next)
        next_observations[:, self.layout.state] = self.layout.hand_on(self.observations, self.memory)
        self.observations[:] = next_observations
        self._begin((terminated | truncated).nonzero()[0].tolist())

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.restarted = self.envs.restarted
        self._begin(list(self.restarted))

    def close(self) -> None:
        self.envs.close()

    def _begin(self, ended: list[int]) -> None:
        if ended:
            self.clocks[ended] += 1  # a gap in the tags ends a sequence
            self.observations[ended] = self._rows(self.envs.observations)[ended]

    def _rows(self, inner: Matrix64) -> Matrix64:
        layout, span = self.layout, _TAGS // len(inner)
        rows = layout.begin(inner[:, : layout.space.width])
        rows[:, layout.width - layout.extras :] = inner[:, layout.space.width :]
        if layout.memory:
            rows[:, layout.state.stop] = np.arange(len(inner)) * span + self.clocks % (span - 1)
        return rows
