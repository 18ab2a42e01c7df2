"""Policy-gradient reinforcement learning: `train` gives a policy, `load` opens a saved one."""

from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from pgengine.library import Result, analyze, export_onnx, load, read_dataset, record, train, write_dataset

__all__ = ["Result", "analyze", "export_onnx", "load", "read_dataset", "record", "train", "write_dataset"]

# Our own environments, with their time limits. Importing pgengine is all that plain Gymnasium needs to make them.
for _name, _limit in {
    "ShortCorridor": 1000,
    "AliasedGridworld": 100,
    "RockPaperScissors": None,
    "Bandit": 1,
    "AccessControl": None,
    "LQR": 100,
    "Arm6DOF": 100,
    "FiniteMDP": None,
}.items():
    _id = f"pgengine/{_name}-v0"
    gymnasium.register(_id, "pgengine.envs.textbook_env:TextbookEnv", max_episode_steps=_limit, kwargs={"name": _id})


def __getattr__(name: str) -> Any:
    # Loading the kernels takes a second, which processes that want only the errors or spaces are spared.
    if name not in __all__:
        raise AttributeError(f"module 'pgengine' has no attribute {name!r}")
    from pgengine import library

    return getattr(library, name)
