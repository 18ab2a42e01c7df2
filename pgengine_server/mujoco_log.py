"""Keeps MuJoCo from writing MUJOCO_LOG.TXT into the operator's folder."""

import importlib
import sys
from contextlib import suppress

import gymnasium


def redirect(environment_id: str) -> None:
    """Call before building an environment. MuJoCo's warnings then go to our own log."""
    entry_point = getattr(gymnasium.registry.get(environment_id), "entry_point", "")
    if "mujoco" in str(entry_point) or "mujoco" in sys.modules:  # it is slow to import, and optional
        with suppress(ImportError):
            importlib.import_module("mujoco").set_mju_user_warning(lambda text: print(text, file=sys.stderr))
