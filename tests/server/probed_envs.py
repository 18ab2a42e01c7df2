"""An operator's environments, some of which cannot be built. Each process that imports this leaves its pid."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

Path(f"imported-by-{os.getpid()}").touch()
print("a chatty module")


class Probed(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2, start=10)

    def __init__(self, fault=None, size=2):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,))
        os.write(1, b"\xff not JSON\n")
        if fault == "hang":
            time.sleep(1000)
        if fault == "crash":
            os._exit(3)
        if fault == "raise":
            raise RuntimeError("no licence \ud800")

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


gymnasium.register("Sound-v0", Probed, max_episode_steps=5, kwargs={"size": 2})
for fault in ("hang", "crash", "raise"):
    gymnasium.register(f"Builder-{fault}-v0", Probed, kwargs={"fault": fault})
