"""Environments of other shapes than Gymnasium's own, for us and the peers alike. Their steps cost next to nothing."""

import gymnasium
import numpy as np
from gymnasium import spaces

REPEATS = 100


def wide_pendulum() -> gymnasium.Env:
    """With 300 inputs."""
    seen = spaces.Box(-8, 8, (3 * REPEATS,))
    return gymnasium.wrappers.TransformObservation(gymnasium.make("Pendulum-v1"), lambda row: row.repeat(REPEATS), seen)


class Screen(gymnasium.Env):
    """Four frames of noise, of the size that Atari games are trained on."""

    observation_space, action_space = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(6)
    frames = np.random.default_rng(0).integers(256, size=(16, 4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frames[0], {}

    def step(self, action):
        return self.frames[self.np_random.integers(16)], float(action == 0), False, False, {}


gymnasium.register("WidePendulum-v0", wide_pendulum, max_episode_steps=200)
gymnasium.register("Screen-v0", Screen, max_episode_steps=50)
