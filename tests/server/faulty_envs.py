"""An operator's environments that misbehave."""

import os
import signal
import sys
import time

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec

_IN_SERVER = __name__ in os.environ.get("PGENGINE_ENV_MODULES", "")
_hoard = []


class Faulty(gymnasium.Env):
    """Shows its fault from its 200th step on."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def step(self, action):
        self.steps += 1
        match self.fault if self.steps >= 200 else None:
            case "Noisy":
                print("step", self.steps, flush=True)
                os.write(1, b"\xff\x00\n")
                sys.stdin.read()
            case "Slow":
                time.sleep(0.05)
            case "Raising":
                raise RuntimeError("the simulator said \0 no \ud800")
            case "Crashing":
                os.kill(os.getpid(), signal.SIGKILL)
            case "Hanging":
                time.sleep(1000)
            case "Greedy":
                _hoard.append(b"x" * 2**24)
                time.sleep(0.02)
            case "Diverging":
                return self.observe(), float("nan"), False, False, {}
        return self.observe(), float(action), False, False, {}


class Paced(CartPoleEnv):
    """Slow in a server only, so that repeating its run in the test takes next to no time."""

    def step(self, action):
        if _IN_SERVER:
            time.sleep(0.0005)
        return super().step(action)


REGISTRY = {"Paced-v0": EnvSpec("Paced-v0", Paced, max_episode_steps=20)} | {
    f"{fault}-v0": EnvSpec(f"{fault}-v0", Faulty, max_episode_steps=4, kwargs={"fault": fault})
    for fault in ("Noisy", "Slow", "Raising", "Crashing", "Hanging", "Greedy", "Diverging")
}
if _IN_SERVER:  # in the test process, other tests walk the registry
    gymnasium.registry.update(REGISTRY)
