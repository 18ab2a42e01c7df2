"""A Gymnasium environment in the terms of the step call. Gymnasium is imported only once one is given."""

from typing import Any

from pgengine_client.errors import ClientError


class Copies:
    """Gymnasium's vector environments reset on the step after an episode ends, which is the server's rule too."""

    def __init__(self, env: Any) -> None:
        from gymnasium import vector

        self._envs = env if isinstance(env, vector.VectorEnv) else vector.SyncVectorEnv([lambda: env])
        next_step = vector.AutoresetMode.NEXT_STEP
        if vector.AutoresetMode(self._envs.metadata.get("autoreset_mode", next_step)) != next_step:
            raise ClientError("a vector environment must reset on the next step, as Gymnasium's do by default")
        self._utils, self._masked = vector.utils, False
        self._ignored = self._envs.single_action_space.sample()

    def described(self) -> dict[str, Any]:
        """The job's environment. Call `reset` first, which shows whether there are masks."""
        spaces = self._envs.single_observation_space, self._envs.single_action_space
        observations, actions = map(_described, spaces)
        return {"type": "remote", "observation_space": observations, "action_space": actions, "has_masks": self._masked}

    def reset(self, seed: int | None) -> dict[str, Any]:
        observations, infos = self._envs.reset(seed=seed)
        self._masked = "action_mask" in infos
        return self._shown(observations, infos)

    def step(self, actions: list[Any]) -> dict[str, Any]:
        batch = _batched(self._envs.single_action_space, [self._ignored if each is None else each for each in actions])
        observations, rewards, terminated, truncated, infos = self._envs.step(batch)
        return self._shown(observations, infos) | {"rewards": rewards, "terminated": terminated, "truncated": truncated}

    def _shown(self, observations: Any, infos: dict[str, Any]) -> dict[str, Any]:
        if isinstance(observations, dict | tuple):
            observations = list(self._utils.iterate(self._envs.observation_space, observations))
        return {"observations": observations, "action_mask": infos.get("action_mask")}


def _batched(space: Any, values: list[Any]) -> Any:
    import numpy as np
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return {key: _batched(part, [value[key] for value in values]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_batched(part, [value[index] for value in values]) for index, part in enumerate(space))
    return np.array(values, space.dtype)


def _described(space: Any) -> dict[str, Any]:
    from gymnasium import spaces

    match space:
        case spaces.Box():
            return {"type": "box", "shape": space.shape, "dtype": str(space.dtype)} | {
                name: [bound if abs(bound) < 1e30 else None for bound in side.ravel().tolist()]
                for name, side in (("low", space.low), ("high", space.high))
            }
        case spaces.Discrete():
            return {"type": "discrete", "n": space.n, "start": space.start}
        case spaces.MultiDiscrete():
            return {
                "type": "multi_discrete",
                "shape": space.shape,
                "nvec": space.nvec.ravel(),
                "start": space.start.ravel(),
            }
        case spaces.MultiBinary():
            return {"type": "multi_binary", "shape": space.shape}
        case spaces.Tuple():
            return {"type": "tuple", "spaces": [_described(part) for part in space]}
        case spaces.Dict():
            return {"type": "dict", "keys": list(space), "spaces": [_described(part) for part in space.values()]}
    raise ClientError(f"{type(space).__name__} spaces are not supported")
