"""Looks registered environments up, describes them, and builds them."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from typing import Annotated, Any, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec
from pydantic import Field, model_validator

from pgengine.envs import agents, locomotion
from pgengine.envs.adapter import GymnasiumEnvs
from pgengine.envs.compiled import CLASSIC, CompiledEnvs, classic
from pgengine.envs.finite import FiniteMDP, from_toy_text
from pgengine.envs.gymnasium_spaces import from_gymnasium
from pgengine.envs.history import WithHistory
from pgengine.envs.kwargs import allowed_kwargs, check_kwargs
from pgengine.envs.parallel import ParallelEnvs, is_slow
from pgengine.envs.textbook import TEXTBOOK, define
from pgengine.envs.vector import VectorEnv
from pgengine.errors import InvalidInput
from pgengine.layout import Layout
from pgengine.masks import mask_bias
from pgengine.spaces import Space
from pgengine.validation import Model, nearest, whole

_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}
_MOST_STATES = 2000


class EnvironmentSpec(Model):
    """A registered environment. Its id alone will do."""

    type: Literal["registered"] = "registered"
    id: str = Field(max_length=200, examples=["CartPole-v1"])
    kwargs: dict[str, Any] = Field(default_factory=dict, max_length=100)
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
    has_masks: bool
    """Whether it says which actions are allowed, in `info["action_mask"]`."""
    finite: bool
    """Whether values, gradients and the best policy can be computed exactly."""
    kwargs: dict[str, Any]
    """The arguments that a request may set, with their defaults."""


def import_modules(names: Iterable[str]) -> None:
    """Imports the operator's modules, which register environments. No name here may come from a request."""
    for name in names:
        importlib.import_module(name)


def environment_ids() -> list[str]:
    """All but Gymnasium's placeholders for removed environments and its JAX twins of the others."""
    return sorted(
        name
        for name, registration in (gymnasium.registry | agents.registrations()).items()
        if not _placeholder(registration)
    )


def is_compiled(environment_id: str) -> bool:
    return environment_id in CLASSIC or environment_id in TEXTBOOK


def describe(spec: EnvironmentSpec) -> EnvironmentInfo:
    """Checks the spec, and builds the environment once to read its spaces."""
    registration = _registration(spec.id)
    try:
        allowed = _checked_kwargs(spec)
        with make_env(spec) as env:
            observations, actions = from_gymnasium(env.observation_space), from_gymnasium(env.action_space)
            mask = env.reset(seed=0)[1].get("action_mask") if actions.columns.choices.any() else None
        if mask is not None:
            mask_bias(actions, [mask], "environment.action_mask")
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
        has_masks=mask is not None,
        finite=finite_mdp(spec) is not None,
        kwargs=allowed,
    )


def time_limit(spec: EnvironmentSpec) -> int | None:
    return spec.max_episode_steps or _registration(spec.id).max_episode_steps


def make_envs(
    spec: EnvironmentSpec, n_envs: int, limit: int | None, layout: Layout, cores: int = 1, overlap: bool = False
) -> VectorEnv:
    """Environments that truncate at `limit` steps and show rows of this layout, once `reset` or loaded.

    Slow ones get up to `cores` processes; with `overlap`, even a single one, so that other threads can run meanwhile.
    """
    envs: VectorEnv
    if is_compiled(spec.id) and not layout.masked:
        dynamics = (
            define(spec.id, spec.kwargs).dynamics
            if spec.id in TEXTBOOK
            else classic(spec.id, _checked_kwargs(spec) | spec.kwargs)
        )
        envs = CompiledEnvs(dynamics, limit, n_envs)
    elif spec.id in locomotion.ROBOTS and n_envs <= locomotion.MOST_COPIES:
        envs = locomotion.LocomotionEnvs(make_env(spec, limit), spec.kwargs, limit, n_envs)
    else:
        plain, processes = layout._replace(frames=1, memory=0), min(cores, n_envs)
        shard = partial(GymnasiumEnvs, lambda: make_env(spec, limit), layout=plain)
        apart = (processes > 1 or overlap) and is_slow(shard, plain, n_envs // processes)
        envs = ParallelEnvs(shard, n_envs, plain.width, processes) if apart else shard(range(n_envs))
    return WithHistory(envs, layout) if layout.frames > 1 or layout.memory else envs


def make_env(spec: EnvironmentSpec, limit: int | None = None, *, render: bool = False) -> gymnasium.Env[Any, Any]:
    """One environment as Gymnasium makes it, with no kernels. `limit` replaces its time limit."""
    _checked_kwargs(spec)
    registration, kwargs = _registration(spec.id), spec.kwargs | ({"render_mode": "rgb_array"} if render else {})
    if "mujoco" in str(registration.entry_point) or "mujoco" in sys.modules:  # it is slow to import, and optional
        with suppress(ImportError):  # or its warnings go to a MUJOCO_LOG.TXT in the user's folder
            importlib.import_module("mujoco").set_mju_user_warning(lambda text: print(text, file=sys.stderr))
    return gymnasium.make(registration, limit or spec.max_episode_steps, disable_env_checker=True, **kwargs)


def finite_mdp(spec: EnvironmentSpec) -> FiniteMDP | None:
    """The environment as arrays, if it is known to be finite and is small enough to solve."""
    if spec.id in TEXTBOOK:
        return define(spec.id, spec.kwargs).mdp
    if not str(_registration(spec.id).entry_point).startswith("gymnasium.envs.toy_text"):
        return None
    with closing(make_env(spec)) as env:
        # A fickle passenger's change of mind is not in Taxi's table.
        tabulated = 0 < len(getattr(env.unwrapped, "P", ())) <= _MOST_STATES and not spec.kwargs.get("fickle_passenger")
        return from_toy_text(env.unwrapped) if tabulated else None


def _checked_kwargs(spec: EnvironmentSpec) -> dict[str, Any]:
    """Refuses the spec's kwargs if they are not allowed, and gives the defaults of all that are."""
    if spec.id in TEXTBOOK:
        define(spec.id, spec.kwargs)
        return TEXTBOOK[spec.id]().model_dump(mode="json")
    allowed = allowed_kwargs(_registration(spec.id))
    check_kwargs(spec.kwargs, allowed)
    return allowed


def _registration(environment_id: str) -> EnvSpec:
    # Only an exact match will do: gymnasium.make would import the module named in "module:Name-v0".
    registration = gymnasium.registry.get(environment_id) or agents.registrations().get(environment_id)
    if registration is None and environment_id.startswith("mpe/") and not importlib.util.find_spec("mpe2"):
        raise InvalidInput.of("environment.id", "needs pgengine's 'multiagent' extra, which is not installed")
    if registration is None or _placeholder(registration):
        raise InvalidInput.of("environment.id", "unknown environment", nearest(environment_id, environment_ids()))
    return registration


def _placeholder(registration: EnvSpec) -> bool:
    if callable(registration.entry_point):
        return getattr(registration.entry_point, "__module__", None) == "gymnasium.envs"
    return str(registration.entry_point).startswith(("gymnasium.envs.phys2d", "gymnasium.envs.tabular"))
