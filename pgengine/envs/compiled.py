"""Environments that run inside the kernels, in place of Gymnasium's Python ones."""

from typing import Any, NamedTuple

import numpy as np

from pgengine.envs.vector import VectorEnv
from pgengine.kernels import environments
from pgengine.kernels.compile import Flags, Matrix64, Vector64
from pgengine.kernels.random import new_stream


class Dynamics(NamedTuple):
    kind: int
    state_size: int
    observation_size: int
    constants: Vector64


# Per id: its kind, the sizes of its state and observation, and the kwargs that are its constants.
CLASSIC = {
    "CartPole-v0": (environments.CART_POLE, 4, 4, ["sutton_barto_reward"]),
    "CartPole-v1": (environments.CART_POLE, 4, 4, ["sutton_barto_reward"]),
    "Pendulum-v1": (environments.PENDULUM, 2, 3, ["g"]),
    "Acrobot-v1": (environments.ACROBOT, 4, 6, []),
    "MountainCar-v0": (environments.MOUNTAIN_CAR, 2, 2, ["goal_velocity"]),
    "MountainCarContinuous-v0": (environments.CONTINUOUS_MOUNTAIN_CAR, 2, 2, ["goal_velocity"]),
}


def classic(environment_id: str, kwargs: dict[str, Any]) -> Dynamics:
    kind, state_size, observation_size, names = CLASSIC[environment_id]
    return Dynamics(kind, state_size, observation_size, np.array([kwargs[name] for name in names], np.float64))


class CompiledEnvs(VectorEnv):
    saved = ("states", "elapsed", "stream", "observations")

    def __init__(self, dynamics: Dynamics, time_limit: int | None, n_envs: int) -> None:
        self.states, self.elapsed = np.zeros((n_envs, dynamics.state_size)), np.zeros(n_envs, np.int64)
        self.stream, self.observations = new_stream(0), np.zeros((n_envs, dynamics.observation_size))
        self.batch = environments.Batch(
            dynamics.kind,
            dynamics.constants,
            time_limit or 2**62,
            self.states,
            self.elapsed,
            self.stream,
            self.observations,
        )

    def reset(self, seed: int, *purpose: int) -> None:
        self.stream[:] = new_stream(seed, *purpose)
        for n in range(len(self.states)):
            environments.reset(self.batch, n)

    def step(
        self, controls: Matrix64, next_observations: Matrix64, rewards: Vector64, terminated: Flags, truncated: Flags
    ) -> None:
        environments.step(self.batch, controls, next_observations, rewards, terminated, truncated)

    def close(self) -> None:
        """There is nothing to release."""
