"""Any Gymnasium environment, as a batch whose state can be saved."""

from array import array
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np

from pgengine.envs.gymnasium_spaces import from_gymnasium
from pgengine.envs.vector import VectorEnv
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Flags, Matrix64, Vector64
from pgengine.kernels.random import below, new_stream
from pgengine.layout import Layout
from pgengine.masks import mask_bias
from pgengine.progress import tick
from pgengine.state import State, Stateful, prefixed, section

Make = Callable[[], gymnasium.Env[Any, Any]]
# An episode longer than this is not recorded, so that neither checkpoints nor the time to resume grow without bound.
MAX_REPLAY_STEPS = 100_000


class _Replayable(Stateful):
    """An environment's insides cannot be saved without pickle, so each episode gets a seed of its own and is
    restored by playing its actions again. If that does not lead to the same observation and return, it restarts.
    """

    saved = ("stream", "seed", "length", "total", "row")

    def __init__(self, env: gymnasium.Env[Any, Any], layout: Layout, row: Vector64) -> None:
        self.env, self.layout, self.actions, self.row = env, layout, layout.actions, row
        self.stream, self.seed, self.length, self.total = new_stream(0), 0, 0, 0.0
        self._history, self._observation, self._extras = (
            array("d"),
            row[: layout.space.width],
            row[layout.space.width :],
        )

    def next_episode(self) -> None:
        self.seed = below(self.stream, 2**31)  # many simulators take no larger seed
        self._begin()

    def step(self, control: Vector64) -> tuple[float, bool, bool]:
        observation, reward, terminated, truncated, info = self.env.step(self.actions.unflatten(control))
        self._see(observation, info, over=terminated or truncated)
        amount = reward.item() if isinstance(reward, np.ndarray) else float(reward)
        self.total += amount
        self.length += 1
        if self.length <= MAX_REPLAY_STEPS:
            self._history.frombytes(control.tobytes())
        return amount, bool(terminated), bool(truncated)

    def state_dict(self) -> State:
        return super().state_dict() | {"history": np.array(self._history)}

    def restore(self, state: State) -> bool:
        """Whether the episode is back where it was."""
        self.load_state_dict(state)
        row, total, recorded = self.row.copy(), self.total, self.length <= MAX_REPLAY_STEPS
        self._begin()
        controls = state["history"].reshape(-1, self.actions.width)
        if (
            recorded
            and not any(any(self.step(control)[1:]) for control in controls)
            and self.total == total
            and np.array_equal(self.row, row)
        ):
            return True
        self.next_episode()
        return False

    def _begin(self) -> None:
        self._see(*self.env.reset(seed=self.seed), over=False)
        self.length, self.total = 0, 0.0
        del self._history[:]

    def _see(self, observation: Any, info: dict[str, Any], over: bool) -> None:
        self._observation[:] = self.layout.space.flatten(observation)
        if self.layout.masked:
            mask, field = info.get("action_mask"), "the environment's action_mask"
            self._extras[:] = mask_bias(self.actions, [mask], field, may_be_empty=over)[0]
        elif len(self._extras):
            self._extras[:] = info["agents"]
        tick()


class GymnasiumEnvs(VectorEnv):
    """Some of a batch's environments, by their numbers in it: how it is divided up changes nothing that they do."""

    def __init__(self, make: Make, numbers: Iterable[int], layout: Layout) -> None:
        envs = {number: make() for number in numbers}
        self.observations = np.zeros((len(envs), layout.width))
        pairs = zip(envs.items(), self.observations, strict=True)
        self._envs = {number: _Replayable(env, layout, row) for (number, env), row in pairs}
        first = next(iter(envs.values()))
        if (from_gymnasium(first.observation_space), from_gymnasium(first.action_space)) != layout[:2]:
            self.close()
            raise InvalidInput.of("environment", "its spaces are no longer those that the job was submitted with")

    def reset(self, seed: int, *purpose: int) -> None:
        for number, env in self._envs.items():
            env.stream[:] = new_stream(seed, *purpose, number)
            env.next_episode()

    def step(
        self, controls: Matrix64, next_observations: Matrix64, rewards: Vector64, terminated: Flags, truncated: Flags
    ) -> None:
        for n, env in enumerate(self._envs.values()):
            rewards[n], terminated[n], truncated[n] = _, ended, cut_short = env.step(controls[n])
            next_observations[n] = env.row
            if ended or cut_short:
                env.next_episode()

    def close(self) -> None:
        for env in self._envs.values():
            env.env.close()

    def state_dict(self) -> State:
        parts = (prefixed(str(number), env.state_dict()) for number, env in self._envs.items())
        return {name: array for part in parts for name, array in part.items()}

    def load_state_dict(self, state: State) -> None:
        self.restarted = tuple(
            number for number, env in self._envs.items() if not env.restore(section(str(number), state))
        )
