"""Any Gymnasium environment, as a batch whose state can be saved."""

from array import array
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from pgengine.envs.vector import VectorEnv
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Flags, Matrix64, Vector64
from pgengine.kernels.random import below, new_stream
from pgengine.progress import tick
from pgengine.spaces import Space, from_gymnasium
from pgengine.state import State

# An episode longer than this is not recorded, so that neither checkpoints nor the time to resume grow without bound.
MAX_REPLAY_STEPS = 100_000


class GymnasiumEnvs(VectorEnv):
    """An environment's insides cannot be saved without pickle, so each episode gets a seed of its own and is
    restored by playing its actions again. If that does not lead to the same observation and return, it restarts.
    """

    saved = ("stream", "seeds", "lengths", "returns", "observations")

    def __init__(self, make: Callable[[], gymnasium.Env[Any, Any]], n_envs: int) -> None:
        self.envs = [make() for _ in range(n_envs)]
        self.observation_space = from_gymnasium(self.envs[0].observation_space)
        self.action_space = from_gymnasium(self.envs[0].action_space)
        self.observations = np.zeros((n_envs, self.observation_space.width))
        self.stream, self.returns = new_stream(0), np.zeros(n_envs)
        self.seeds, self.lengths = np.zeros(n_envs, np.int64), np.zeros(n_envs, np.int64)
        self._history = [array("d") for _ in self.envs]

    def reset(self, seed: int, *purpose: int) -> None:
        self.stream[:] = new_stream(seed, *purpose)
        for n in range(len(self.envs)):
            self._next_episode(n)

    def step(
        self, controls: Matrix64, next_observations: Matrix64, rewards: Vector64, terminated: Flags, truncated: Flags
    ) -> None:
        for n in range(len(self.envs)):
            rewards[n], terminated[n], truncated[n] = self._step(n, controls[n])
            next_observations[n] = self.observations[n]
            if terminated[n] or truncated[n]:
                self._next_episode(n)

    def require(self, observation_space: Space, action_space: Space) -> None:
        if (self.observation_space, self.action_space) != (observation_space, action_space):
            self.close()
            raise InvalidInput.of("environment", "its spaces are no longer those that the job was submitted with")

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def state_dict(self) -> State:
        return super().state_dict() | {f"history.{n}": np.array(history) for n, history in enumerate(self._history)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.restarted = tuple(n for n in range(len(self.envs)) if not self._replay(n, state[f"history.{n}"]))
        for n in self.restarted:
            self._next_episode(n)

    def _replay(self, n: int, history: Vector64) -> bool:
        if self.lengths[n] > MAX_REPLAY_STEPS:
            return False
        observation, total = self.observations[n].copy(), self.returns[n]
        self._begin(n)
        for control in history.reshape(-1, self.action_space.width):
            if any(self._step(n, control)[1:]):
                return False
        return bool(self.returns[n] == total) and np.array_equal(self.observations[n], observation)

    def _next_episode(self, n: int) -> None:
        self.seeds[n] = below(self.stream, 2**31)  # many simulators take no larger seed
        self._begin(n)

    def _begin(self, n: int) -> None:
        observation, _ = self.envs[n].reset(seed=int(self.seeds[n]))
        self.observations[n] = self.observation_space.flatten(observation)
        self.lengths[n] = self.returns[n] = 0
        del self._history[n][:]
        tick()

    def _step(self, n: int, control: Vector64) -> tuple[float, bool, bool]:
        observation, reward, terminated, truncated, _ = self.envs[n].step(self.action_space.unflatten(control))
        self.observations[n] = self.observation_space.flatten(observation)
        amount = reward.item() if isinstance(reward, np.ndarray) else float(reward)
        self.returns[n] += amount
        self.lengths[n] += 1
        if self.lengths[n] <= MAX_REPLAY_STEPS:
            self._history[n].frombytes(control.tobytes())
        tick()
        return amount, bool(terminated), bool(truncated)
