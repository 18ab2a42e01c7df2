"""Policy-gradient reinforcement learning: `train` gives a policy, `load` opens a saved one."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgengine.library import Result, load, train

__all__ = ["Result", "load", "train"]


def __getattr__(name: str) -> Any:
    # Loading the kernels takes a second, which processes that want only the errors or spaces are spared.
    if name not in __all__:
        raise AttributeError(f"module 'pgengine' has no attribute {name!r}")
    from pgengine import library

    return getattr(library, name)
