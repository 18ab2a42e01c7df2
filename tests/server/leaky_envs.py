"""An operator's environment that prints its process's variables, and then fails."""

import os

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class Leaky(CartPoleEnv):
    def __init__(self, render_mode=None):
        super().__init__()
        print("variables:", dict(os.environ), flush=True)

    def step(self, action):
        raise RuntimeError(f"no step with {[item for item in os.environ.items() if item[0].startswith('PG')]}")


if __name__ in os.environ.get("PGENGINE_ENV_MODULES", ""):
    gymnasium.register("Leaky-v0", Leaky, max_episode_steps=5)
