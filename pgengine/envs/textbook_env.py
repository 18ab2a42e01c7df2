"""pgengine's own environments for plain Gymnasium, on the same compiled dynamics."""

from typing import Any

import gymnasium
import numpy as np

from pgengine.envs.compiled import CompiledEnvs
from pgengine.envs.gymnasium_spaces import from_gymnasium
from pgengine.envs.textbook import define


class TextbookEnv(gymnasium.Env[Any, Any]):
    def __init__(self, name: str, render_mode: None = None, **kwargs: Any) -> None:
        dynamics, self.observation_space, self.action_space, _ = define(name, kwargs)
        self._seen, self._actions = from_gymnasium(self.observation_space), from_gymnasium(self.action_space)
        self._batch = CompiledEnvs(dynamics, None, 1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch.reset(int(self.np_random.integers(2**63)))
        return self._seen.unflatten(self._batch.observations[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        control = self._actions.parse([action], "action").clip(*self._actions.columns[1:])
        seen, reward, ends = np.empty_like(self._batch.observations), np.empty(1), np.empty((2, 1), np.bool_)
        self._batch.step(control, seen, reward, ends[0], ends[1])
        return self._seen.unflatten(seen[0]), reward.item(), ends[0].item(), False, {}
