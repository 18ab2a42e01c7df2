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


def _eat():
    """As fast as the machine can, in one call that lets no other thread run."""
    hoard = b"x" * 2**31
    time.sleep(1000)
    return hoard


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
                _eat()
            case "Breeding":
                if self.steps == 200 and os.fork() == 0:
                    time.sleep(1.5)
                    _eat()
                time.sleep(0.1)  # it steps on meanwhile, or it might count as hung first
            case "Stammering":
                os.write(int(sys.argv[-1]), b"\0\0\1\0half of a message to the supervisor")
                os.kill(os.getpid(), signal.SIGSTOP)
            case "Diverging":
                return self.observe(), float("nan"), False, False, {}
        return self.observe(), float(action), False, False, {}


class Paced(CartPoleEnv):
    """Slow in a server only, so that repeating its run in the test takes next to no time."""

    def __init__(self, seconds=0.0005):
        super().__init__()
        self.seconds = seconds

    def step(self, action):
        if _IN_SERVER:
            time.sleep(self.seconds)
        return super().step(action)


REGISTRY = {
    "Paced-v0": EnvSpec("Paced-v0", Paced, max_episode_steps=20),
    "Leisurely-v0": EnvSpec("Leisurely-v0", Paced, max_episode_steps=20, kwargs={"seconds": 0.004}),
} | {
    f"{fault}-v0": EnvSpec(f"{fault}-v0", Faulty, max_episode_steps=4, kwargs={"fault": fault})
    for fault in ("Noisy", "Slow", "Raising", "Crashing", "Hanging", "Stammering", "Greedy", "Breeding", "Diverging")
}
if _IN_SERVER:  # in the test process, other tests walk the registry
    gymnasium.registry.update(REGISTRY)
