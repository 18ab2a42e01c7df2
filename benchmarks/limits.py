"""The most steps a second that a workload's arithmetic and physics allow on one core."""

import itertools
import os
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from benchmarks import rig
from pgengine.envs.locomotion import untimed
from pgengine.kernels import simd, tiles
from pgengine.networks.on_kernels import aligned_zeros


def on_measured_core(work: Callable[[], object], times: int) -> float:
    """The seconds that `work` takes."""
    os.sched_setaffinity(0, {rig.MEASURED_CORE})
    began = time.perf_counter()
    for _ in range(times):
        work()
    seconds = (time.perf_counter() - began) / times
    os.sched_setaffinity(0, {rig.DRIVER_CORE})
    return seconds


def peak() -> float:
    """Multiply-adds a second, in a product that stays in the caches. OpenBLAS is no faster."""
    a, b, c = (aligned_zeros(rows * width).reshape(rows, width) for rows, width in ((768, 128), (128, 64), (768, 64)))
    return c.size * len(b) / on_measured_core(lambda: tiles.multiply(a, b, c, simd.STORE, c), 2000)


def steps_per_second(load: dict[str, Any]) -> float | None:
    """For PPO, SAC and TD3 on dense networks."""
    if load["algorithm"] not in ("ppo", "sac", "td3") or {"recurrent", "activation_fn"} & load.keys():
        return None
    with gymnasium.make(load["env"]) as env:
        return 1 / (_multiply_adds(load, env) / peak() + _physics_seconds(env))


def _multiply_adds(load: dict[str, Any], env: gymnasium.Env) -> float:
    def passes(inputs: int, outputs: int) -> tuple[int, int]:
        """Forward, and back to the first layer's outputs. The weights' gradient costs as much as the first."""
        layers = [a * b for a, b in itertools.pairwise((inputs, *load["hidden"], outputs))]
        return sum(layers), sum(layers[1:])

    (seen,), space = env.observation_space.shape, env.action_space
    actions = space.shape[0] if space.shape else int(space.n)
    if load["algorithm"] == "ppo":
        networks = passes(seen, actions), passes(seen, 1)
        return sum(forward + load["n_epochs"] * (2 * forward + back) for forward, back in networks)
    soft = load["algorithm"] == "sac"
    (pi, pi_back), (q, q_back) = passes(seen, (1 + soft) * actions), passes(seen + actions, 1)
    critics, actor = pi + 2 * q + 2 * (2 * q + q_back), 2 * pi + pi_back + (1 + soft) * q + q_back
    return pi + load["batch_size"] * (critics + actor / (1 if soft else 2))


def _physics_seconds(env: gymnasium.Env) -> float:
    robot: Any = env.unwrapped
    if not hasattr(robot, "model"):
        return 0
    from mujoco import rollout

    env.reset(seed=0)
    controls = np.random.default_rng(0).normal(0, 0.5, (1000, robot.model.nu)).repeat(robot.frame_skip, axis=0)
    start = np.concatenate([[0], robot.state_vector()])
    untimed()
    return on_measured_core(lambda: rollout.rollout(robot.model, robot.data, start, controls), 10) / 1000
