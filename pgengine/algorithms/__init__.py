"""The registry of algorithms."""

from typing import Any

from pgengine.algorithms.a2c import A2C
from pgengine.algorithms.a3c import A3C
from pgengine.algorithms.acer import ACER
from pgengine.algorithms.acktr import ACKTR
from pgengine.algorithms.actor_critic import ActorCritic
from pgengine.algorithms.base import Algorithm
from pgengine.algorithms.d4pg import D4PG
from pgengine.algorithms.dpg import DDPG, DPG, TD3
from pgengine.algorithms.finite_difference import FiniteDifference
from pgengine.algorithms.grpo import GRPO
from pgengine.algorithms.impala import IMPALA
from pgengine.algorithms.maddpg import MADDPG
from pgengine.algorithms.mle import MLE
from pgengine.algorithms.off_pac import OffPAC
from pgengine.algorithms.offline_pg import OfflinePG
from pgengine.algorithms.ppg import PPG
from pgengine.algorithms.ppo import PPO
from pgengine.algorithms.reinforce import Reinforce, ReinforceBaseline
from pgengine.algorithms.rloo import RLOO
from pgengine.algorithms.sac import SAC
from pgengine.algorithms.svpg import SVPG
from pgengine.algorithms.trpo import TRPO

_ALL: list[type[Algorithm[Any]]] = [
    *(PPO, PPG, A2C, A3C, IMPALA, TRPO, ACKTR, SVPG, ACER, OffPAC),
    *(SAC, TD3, DDPG, DPG, D4PG, MADDPG),
    *(Reinforce, ReinforceBaseline, RLOO, GRPO, ActorCritic, FiniteDifference, MLE, OfflinePG),
]
ALGORITHMS = {algorithm.id: algorithm for algorithm in _ALL}
