"""Looks registered environments up, describes them, and builds them."""

import importlib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec
from pydantic import Field, JsonValue, model_validator

from pgengine.envs.adapter import GymnasiumEnvs
from pgengine.envs.compiled import COMPILED, CompiledEnvs
from pgengine.envs.kwargs import allowed_kwargs, check_kwargs
from pgengine.envs.vector import VectorEnv
from pgengine.errors import InvalidInput
from pgengine.spaces import Space, from_gymnasium
from pgengine.validation import Model, nearest, whole

_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}


class EnvironmentSpec(Model):
    """A registered environment. Its id alone will do."""

    type: Literal["registered"] = "registered"
    id: str = Field(max_length=200, examples=["CartPole-v1"])
    kwargs: dict[str, JsonValue] = Field(default_factory=dict, max_length=100)
    """Arguments for the environment, from those that the catalogue lists for it."""
    max_episode_steps: Annotated[int, whole(1, 10**12)] | None = None
    """Replaces the environment's own time limit."""

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, value: object) -> object:
        return {"id": value} if isinstance(value, str) else value


class EnvironmentInfo(Model):
    id: str
    observation_space: Space
    action_space: Space
    max_episode_steps: int | None
    reward_threshold: float | None
    compiled: bool
    """Whether it runs inside the kernels, which is many times faster."""
    kwargs: dict[str, Any]
    """The arguments that a request may set, with their defaults."""


def import_modules(names: Iterable[str]) -> None:
    """Imports the operator's modules, which register environments. No name here may come from a request."""
    for name in names:
        importlib.import_module(name)


def environment_ids() -> list[str]:
    """All but Gymnasium's placeholders for removed environments and its JAX twins of the others."""
    return sorted(name for name, registration in gymnasium.registry.items() if not _placeholder(registration))


def is_compiled(environment_id: str) -> bool:
    return environment_id in COMPILED


def describe(spec: EnvironmentSpec) -> EnvironmentInfo:
    """Checks the spec, and builds the environment once to read its spaces."""
    registration = _registration(spec.id)
    try:
        allowed = allowed_kwargs(registration)
        check_kwargs(spec.kwargs, allowed)
        with _make(spec, spec.max_episode_steps) as env:
            observations, actions = from_gymnasium(env.observation_space), from_gymnasium(env.action_space)
    except InvalidInput:
        raise
    except Exception as error:
        extras = [extra for package, extra in _EXTRAS.items() if str(registration.entry_point).startswith(package)]
        if extras and isinstance(error, gymnasium.error.DependencyNotInstalled):
            raise InvalidInput.of(
                "environment.id", f"needs pgengine's '{extras[0]}' extra, which is not installed"
            ) from None
        field = "environment.kwargs" if spec.kwargs else "environment.id"
        raise InvalidInput.of(field, f"{spec.id} cannot be built: {type(error).__name__}: {error}") from error
    if not (observations.width and actions.width):
        raise InvalidInput.of("environment.id", f"{spec.id} has an empty observation or action space")
    return EnvironmentInfo(
        id=spec.id,
        observation_space=observations,
        action_space=actions,
        max_episode_steps=time_limit(spec),
        reward_threshold=registration.reward_threshold,
        compiled=is_compiled(spec.id),
        kwargs=allowed,
    )


def time_limit(spec: EnvironmentSpec) -> int | None:
    return spec.max_episode_steps or _registration(spec.id).max_episode_steps


def make_envs(spec: EnvironmentSpec, n_envs: int, limit: int | None) -> VectorEnv:
    """Environments that truncate at `limit` steps. They need a `reset` or a `load_state_dict`."""
    allowed = allowed_kwargs(_registration(spec.id))
    check_kwargs(spec.kwargs, allowed)
    if is_compiled(spec.id):
        return CompiledEnvs(COMPILED[spec.id], allowed | spec.kwargs, limit, n_envs)
    return GymnasiumEnvs(lambda: _make(spec, limit), n_envs)


def _registration(environment_id: str) -> EnvSpec:
    # Only an exact match will do: gymnasium.make would import the module named in "module:Name-v0".
    registration = gymnasium.registry.get(environment_id)
    if registration is None or _placeholder(registration):
        raise InvalidInput.of("environment.id", "unknown environment", nearest(environment_id, environment_ids()))
    return registration


def _placeholder(registration: EnvSpec) -> bool:
    if callable(registration.entry_point):
        return getattr(registration.entry_point, "__module__", None) == "gymnasium.envs"
    return str(registration.entry_point).startswith(("gymnasium.envs.phys2d", "gymnasium.envs.tabular"))


def _make(spec: EnvironmentSpec, limit: int | None) -> gymnasium.Env[Any, Any]:
    kwargs: dict[str, Any] = spec.kwargs
    return gymnasium.make(spec.id, max_episode_steps=limit, disable_env_checker=True, **kwargs)
