"""Tiny environments whose right answer is known, and ways to run jobs on them."""

import itertools

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces

from pgengine.algorithms import ALGORITHMS
from pgengine.envs.gymnasium_spaces import from_gymnasium
from pgengine.library import make_spec
from pgengine.trainer import Trainer

UNIT = spaces.Box(-1, 1, (1,))
_numbers = itertools.count()

# Settings with which each algorithm learns a probe problem in a few thousand steps. One that is not listed gets its
# defaults, so being registered is enough to be tested.
_ON_POLICY = {"n_envs": 2, "n_steps": 32, "net_arch": [16], "learning_rate": 0.01}
_A2C = _ON_POLICY | {"n_steps": 8, "optimizer": "adam"}
_EPISODIC = {"n_envs": 16, "n_steps": 2, "net_arch": [16], "learning_rate": 0.01}
_REPLAY = {"net_arch": [32], "batch_size": 32, "learning_rate": 0.005, "learning_starts": 64, "tau": 0.1}
_NOISY = _REPLAY | {"action_noise": 0.3, "net_arch": [32, 32]}
_TUNED = {
    "a2c": _A2C,
    "a3c": _A2C | {"n_actors": 2},
    "impala": _A2C | {"n_actors": 2},
    "acer": _A2C | {"buffer_size": 100, "replay_ratio": 1},
    "acktr": {"n_envs": 2, "n_steps": 16, "net_arch": [16], "target_kl": 0.01},
    "ppo": _ON_POLICY | {"batch_size": 32, "n_epochs": 4},
    "ppg": _ON_POLICY | {"batch_size": 32, "n_epochs": 4, "n_policy_iterations": 4, "n_aux_epochs": 2},
    "trpo": _ON_POLICY | {"batch_size": 32, "n_critic_updates": 4, "target_kl": 0.03},
    "svpg": _EPISODIC | {"n_envs": 8, "n_particles": 2, "critic_learning_rate": 0.02, "temperature": 0.1},
    "off_pac": {"correction_learning_rate": 0.02},
    "sac": _REPLAY,
    "ddpg": _NOISY,
    "td3": _NOISY,
    "dpg": {"net_arch": [32, 32], "n_envs": 16, "batch_size": 16, "buffer_size": 16, "learning_rate": 0.005},
    "d4pg": _NOISY | {"n_envs": 2, "gradient_steps": 1},
    "maddpg": _NOISY | {"train_freq": 1},
    "reinforce": _EPISODIC,
    "rloo": _EPISODIC | {"n_envs": 2},
    "grpo": _EPISODIC | {"n_envs": 2},
    "reinforce_baseline": _EPISODIC | {"critic_learning_rate": 0.02},
    "actor_critic": _A2C | {"critic_learning_rate": 0.02},
    "finite_difference": {"n_steps": 8, "n_directions": 4, "learning_rate": 0.05},
}
QUICK = {name: _TUNED.get(name, {}) for name, algorithm in ALGORITHMS.items() if not algorithm.imitates}


def fits(algorithm, action_space):
    return not ALGORITHMS[algorithm].misfit(from_gymnasium(UNIT), from_gymnasium(action_space))


def fitting(action_space, but=()):
    """Parametrises a test over the algorithms that take this action space."""
    return pytest.mark.parametrize(
        "algorithm", [name for name in QUICK if fits(name, action_space) and name not in but]
    )


class Probe(gymnasium.Env):
    """Shows `observe(rng)` or 1, pays `reward(observation, action)`, and terminates after `length` steps, if ever."""

    def __init__(self, observation_space, action_space, observe, reward, length):
        self.observation_space, self.action_space = observation_space, action_space
        self.observe, self.reward, self.length = observe, reward, length

    def reset(self, *, seed=None, options=None):
        if self.observe:  # seeding takes as long as all the rest of a step
            super().reset(seed=seed)
        self.steps, self.observation = 0, self.show()
        return self.observation, {}

    def show(self):
        return self.observe(self.np_random) if self.observe else np.ones(1, np.float32)

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        reward, self.observation = self.reward(self.observation, action), self.show()
        return self.observation, reward, self.steps == self.length, False, {}


def register(make, **registration):
    name = f"Probe{next(_numbers)}-v0"
    gymnasium.register(name, make, **registration)
    return name


def probe(reward, actions=UNIT, observations=UNIT, observe=None, length=1, limit=None):
    return register(lambda: Probe(observations, actions, observe, reward, length), max_episode_steps=limit)


class Pair(pettingzoo.ParallelEnv):
    """The first agent should copy what it sees. The second is paid the product of their first actions."""

    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1 if agent == "first" else 2,))

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.rng, self.steps = list(self.possible_agents), np.random.default_rng(seed), 0
        return self.observe(), {}

    def observe(self):
        self.seen = {"first": self.rng.uniform(-1, 1, 1), "second": self.rng.uniform(-1, 1, 2)}
        return self.seen

    def step(self, actions):
        first, second = actions["first"][0], actions["second"][0]
        rewards, self.steps = (
            {"first": -((first - self.seen["first"][0]) ** 2), "second": first * second},
            self.steps + 1,
        )
        self.agents = self.agents if self.steps < 4 else []
        return self.observe(), rewards, *(dict.fromkeys(rewards, end) for end in (not self.agents, False)), {}


def team():
    name = f"probe/pair{next(_numbers)}-v0"
    pettingzoo.register("parallel", name, Pair)
    return name


def usual(algorithm):
    """A short task that the algorithm fits, compiled if it can be."""
    if fits(algorithm, UNIT) or fits(algorithm, spaces.Discrete(2)):
        return {"id": "Pendulum-v1" if fits(algorithm, UNIT) else "CartPole-v1", "max_episode_steps": 30}
    return team()


def quick_spec(environment, algorithm, total_steps=256, job=None, **hyperparameters):
    fields = {"seed": 0, "n_eval_episodes": 2, "eval_max_steps": 20, "eval_freq": 10**9} | (job or {})
    # With more cores, a slow machine would step the probes in other processes, where they share no variables.
    hyperparameters = {"cores": 1} | QUICK[algorithm] | hyperparameters
    if algorithm == "acktr" and hyperparameters.get("backend") == "kernels":
        pytest.skip("acktr runs on torch alone")
    return make_spec(environment, algorithm, total_steps=total_steps, hyperparameters=hyperparameters, **fields)


def finish(trainer):
    """The curves' points, but for timings."""
    points = []
    while not trainer.done:
        points += trainer.advance().points
    return [point for point in points if point.name != "time/fps"]


def trained(*arguments, **hyperparameters):
    trainer = Trainer(quick_spec(*arguments, **hyperparameters))
    finish(trainer)
    return trainer
