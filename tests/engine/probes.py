"""Tiny environments whose right answer is known, and ways to run jobs on them."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from pgengine.algorithms import ALGORITHMS
from pgengine.library import make_spec
from pgengine.spaces import from_gymnasium
from pgengine.trainer import Trainer

BACKENDS = ["kernels", "torch"]
UNIT = spaces.Box(-1, 1, (1,))
_numbers = itertools.count()

# Settings with which each algorithm learns a probe problem in a few thousand steps.
_ON_POLICY = {"n_envs": 2, "n_steps": 32, "net_arch": [16]}
_EPISODIC = {"n_envs": 16, "n_steps": 2, "net_arch": [16], "learning_rate": 0.01}
QUICK = {
    "a2c": _ON_POLICY | {"n_steps": 8, "learning_rate": 0.01, "optimizer": "adam"},
    "ppo": _ON_POLICY | {"batch_size": 32, "n_epochs": 4, "learning_rate": 0.01},
    "trpo": _ON_POLICY | {"batch_size": 32, "n_critic_updates": 4, "learning_rate": 0.01, "target_kl": 0.03},
    "sac": {"net_arch": [32], "batch_size": 32, "learning_rate": 0.005, "learning_starts": 64, "tau": 0.1},
    "reinforce": _EPISODIC,
    "reinforce_baseline": _EPISODIC | {"critic_learning_rate": 0.02},
    "actor_critic": _ON_POLICY | {"n_steps": 8, "learning_rate": 0.01, "critic_learning_rate": 0.02},
    "finite_difference": {"n_steps": 8, "n_directions": 4, "learning_rate": 0.05},
}


def fitting(action_space):
    """Parametrises a test over the algorithms that take this action space."""
    ours = from_gymnasium(UNIT), from_gymnasium(action_space)
    return pytest.mark.parametrize("algorithm", [name for name in QUICK if not ALGORITHMS[name].misfit(*ours)])


class Probe(gymnasium.Env):
    """Shows `observe(rng)`, pays `reward(observation, action)`, and terminates after `length` steps, if ever."""

    def __init__(self, observation_space, action_space, observe, reward, length):
        self.observation_space, self.action_space = observation_space, action_space
        self.observe, self.reward, self.length = observe, reward, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.observation = 0, self.observe(self.np_random)
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        reward, self.observation = self.reward(self.observation, action), self.observe(self.np_random)
        return self.observation, reward, self.steps == self.length, False, {}


def register(make, **registration):
    name = f"Probe{next(_numbers)}-v0"
    gymnasium.register(name, make, **registration)
    return name


def probe(reward, actions=UNIT, observations=UNIT, observe=lambda rng: np.ones(1, np.float32), length=1, limit=None):
    return register(lambda: Probe(observations, actions, observe, reward, length), max_episode_steps=limit)


def quick_spec(environment, algorithm, total_steps=256, job=None, **hyperparameters):
    fields = {"seed": 0, "n_eval_episodes": 2, "eval_max_steps": 20, "eval_freq": 10**9} | (job or {})
    hyperparameters = QUICK[algorithm] | hyperparameters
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
