"""Gymnasium's planar MuJoCo robots, stepped by the kernels: Python around each step would cost half as much again."""

import ctypes
import importlib
import inspect
import math
import warnings
from typing import Any

import gymnasium
import numpy as np

from pgengine.envs.compiled import CompiledEnvs, Dynamics
from pgengine.kernels.environments import LOCOMOTION

ROBOTS = ("HalfCheetah-v5", "Hopper-v5", "Swimmer-v5", "Walker2d-v5")
MOST_COPIES = 16
"""More than this are worth spreading over processes, which Gymnasium's own can be."""
_ANY = (-math.inf, math.inf)
_FRICTIONS = [0, 0, 1, 2, 2]  # a contact has two axes each for a geom's sliding and rolling friction


def untimed() -> ctypes.CDLL:
    """MuJoCo's C library, less the profiling that each new simulation switches on, which takes a fifth of a step."""
    library = ctypes.CDLL(importlib.import_module("mujoco._functions").__file__)  # it links to MuJoCo itself
    ctypes.c_void_p.in_dll(library, "mjcb_time").value = None
    return library


def _streamlined(mujoco: Any, robot: Any) -> Any:
    """The robot's model, less two searches that take up to a seventh of a step and change no bit of it."""
    model = robot.model
    # Where limbs touch only the floor, which is geom 0, the pairs can be listed. They get what MuJoCo would mix.
    if not (model.geom_conaffinity[1:].any() or model.geom_margin.any()):
        spec = mujoco.MjSpec.from_file(robot.fullpath)
        for limb in np.flatnonzero(model.geom_contype[1:] & model.geom_conaffinity[0]) + 1:
            pair, both = spec.add_pair(geomname1=model.geom(0).name, geomname2=model.geom(limb).name), [0, limb]
            pair.condim, pair.friction = model.geom_condim[both].max(), model.geom_friction[both].max(0)[_FRICTIONS]
            pair.solref, pair.solimp = model.geom_solref[both].mean(0), model.geom_solimp[both].mean(0)
        for geom in spec.geoms:
            geom.contype = geom.conaffinity = 0
        with warnings.catch_warnings(action="ignore"):  # Gymnasium's own load has given them
            model = spec.compile()
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)  # one body is one island
    return model


class LocomotionEnvs(CompiledEnvs):
    """All copies take turns in one simulation of the robot in `env`."""

    def __init__(self, env: gymnasium.Env[Any, Any], kwargs: dict[str, Any], limit: int | None, n_envs: int) -> None:
        self._env, mujoco = env, importlib.import_module("mujoco")
        robot: Any = env.unwrapped
        model, joints = _streamlined(mujoco, robot), robot.model.nq
        self._simulation = _, data = model, mujoco.MjData(model)  # the kernels hold only their addresses
        settings = {name: each.default for name, each in inspect.signature(type(robot)).parameters.items()} | kwargs
        library = untimed()
        functions = (library.mj_setState, library.mj_step, library.mj_getState)
        state = mujoco.mjtState
        parts = sum(map(int, (state.mjSTATE_QPOS, state.mjSTATE_QVEL, state.mjSTATE_WARMSTART, state.mjSTATE_CTRL)))
        falls = "healthy_z_range" in settings
        healthy = np.array([_ANY] * 2 + [settings.get("healthy_state_range", _ANY)] * (2 * joints - 2))
        low, high = settings.get("healthy_angle_range", _ANY)
        healthy[1:3] = settings.get("healthy_z_range", _ANY), (max(low, healthy[2, 0]), min(high, healthy[2, 1]))
        constants = [
            *(ctypes.cast(function, ctypes.c_void_p).value for function in functions),
            *(model._address, data._address, parts, joints, robot.frame_skip, robot.dt),
            *(settings["forward_reward_weight"], settings["ctrl_cost_weight"], settings.get("healthy_reward", 0)),
            *(settings.get("terminate_when_unhealthy", False), settings["reset_noise_scale"]),
            *(type(robot).__name__ == "HalfCheetahEnv", 10 if falls else math.inf),
            *robot.init_qpos,
            *healthy.T.ravel(),
        ]
        (width,) = robot.observation_space.shape
        super().__init__(Dynamics(LOCOMOTION, 3 * joints + model.nu, width, np.array(constants, float)), limit, n_envs)

    def close(self) -> None:
        self._env.close()
