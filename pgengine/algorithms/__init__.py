"""The registry of algorithms."""

from typing import Any

from pgengine.algorithms.a2c import A2C
from pgengine.algorithms.actor_critic import ActorCritic
from pgengine.algorithms.base import Algorithm
from pgengine.algorithms.finite_difference import FiniteDifference
from pgengine.algorithms.mle import MLE
from pgengine.algorithms.ppo import PPO
from pgengine.algorithms.reinforce import Reinforce, ReinforceBaseline
from pgengine.algorithms.sac import SAC
from pgengine.algorithms.trpo import TRPO

_ALL: list[type[Algorithm[Any]]] = [
    PPO,
    A2C,
    TRPO,
    SAC,
    Reinforce,
    ReinforceBaseline,
    ActorCritic,
    FiniteDifference,
    MLE,
]
ALGORITHMS = {algorithm.id: algorithm for algorithm in _ALL}
