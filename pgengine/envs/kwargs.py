"""Which of an environment's keyword arguments a request may set. None of them can name a file or a module."""

import inspect
import math
import re
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

from pgengine.errors import InvalidInput, Problem
from pgengine.validation import nearest

# These belong to `gymnasium.make` or to rendering, not to the task.
_RESERVED = {"render_mode", "max_episode_steps", "disable_env_checker", "verbose", "width", "height", "camera_id"}
# With no dot, slash or colon, a string is neither a path nor an import.
_WORD = re.compile(r"[\w -]{0,100}")
_FROZEN_LAKE = "gymnasium.envs.toy_text.frozen_lake:FrozenLakeEnv"


def allowed_kwargs(registration: EnvSpec) -> dict[str, Any]:
    """Names and defaults: from the constructor for Gymnasium's own environments, else from the registration alone."""
    defaults: dict[str, Any] = {}
    entry_point = registration.entry_point
    if isinstance(entry_point, str) and entry_point.startswith("gymnasium.envs."):
        parameters = inspect.signature(load_env_creator(entry_point)).parameters.values()
        defaults = {parameter.name: parameter.default for parameter in parameters if _plain(parameter.default)}
        defaults = {name: value for name, value in defaults.items() if not isinstance(value, str)}
    if entry_point == _FROZEN_LAKE:
        defaults["desc"] = None
    defaults |= registration.kwargs
    return {name: value for name, value in defaults.items() if name not in _RESERVED and _plain(value, none=True)}


def check_kwargs(given: dict[str, Any], allowed: dict[str, Any]) -> None:
    problems = []
    for name, value in given.items():
        field = f"environment.kwargs.{name}"
        if name not in allowed:
            choices = ", ".join(allowed) or "none"
            problems.append(Problem(field, f"not allowed; this environment takes: {choices}", nearest(name, allowed)))
        elif not _plain(value, none=allowed[name] is None):
            problems.append(
                Problem(field, "only finite numbers, true, false, plain words and lists of them are allowed")
            )
        elif allowed[name] is not None and _kind(value) != _kind(allowed[name]):
            problems.append(Problem(field, f"expected {_kind(allowed[name])}"))
    if problems:
        raise InvalidInput(*problems)


def _plain(value: object, none: bool = False, depth: int = 0) -> bool:
    if isinstance(value, list | tuple):
        return depth < 4 and all(_plain(item, depth=depth + 1) for item in value)
    if isinstance(value, str):
        return _WORD.fullmatch(value) is not None
    if isinstance(value, float):
        return math.isfinite(value)
    return abs(value) < 2**63 if isinstance(value, int) else none and value is None


def _kind(value: object) -> str:
    if isinstance(value, bool):
        return "true or false"
    return "a number" if isinstance(value, int | float) else "a word" if isinstance(value, str) else "a list"
