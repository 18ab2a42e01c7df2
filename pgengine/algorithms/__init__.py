"""The registry of algorithms."""

from typing import Any

from pgengine.algorithms.a2c import A2C
from pgengine.algorithms.base import Algorithm
from pgengine.algorithms.ppo import PPO
from pgengine.algorithms.sac import SAC
from pgengine.algorithms.trpo import TRPO

_ALL: list[type[Algorithm[Any]]] = [A2C, PPO, SAC, TRPO]
ALGORITHMS = {algorithm.id: algorithm for algorithm in _ALL}
