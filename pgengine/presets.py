"""Tuned settings, so that a job that names only an environment and an algorithm learns."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    total_steps: int
    hyperparameters: dict[str, Any]


def _tuned(total_steps: int, **hyperparameters: Any) -> Preset:
    return Preset(total_steps, hyperparameters)


def _decaying(start: float) -> dict[str, Any]:
    return {"type": "linear", "start": start, "end": 0.0}


_SMALL_PPO = {"n_envs": 8, "n_steps": 128, "batch_size": 256, "learning_rate": _decaying(1e-3)}
_SMALL_SAC = {"net_arch": [64, 64], "batch_size": 128, "learning_rate": 2e-3, "buffer_size": 100_000}

PRESETS: dict[tuple[str, str], Preset] = {
    ("CartPole-v1", "ppo"): _tuned(50_000, **_SMALL_PPO),
    ("CartPole-v1", "a2c"): _tuned(100_000, n_steps=16, learning_rate=_decaying(1e-3)),
    ("CartPole-v1", "trpo"): _tuned(50_000, n_envs=2, n_steps=512, batch_size=256),
    ("Acrobot-v1", "ppo"): _tuned(200_000, **_SMALL_PPO),
    ("Pendulum-v1", "ppo"): _tuned(200_000, **_SMALL_PPO | {"n_steps": 256}, gamma=0.95),
    ("Pendulum-v1", "sac"): _tuned(10_000, **_SMALL_SAC, gamma=0.98, tau=0.02),
    ("MountainCar-v0", "ppo"): _tuned(1_000_000, n_envs=16, n_steps=16, n_epochs=4, gae_lambda=0.98),
    ("MountainCarContinuous-v0", "ppo"): _tuned(200_000, **_SMALL_PPO, gamma=0.999, log_std_init=0.0),
}


def preset(environment_id: str, algorithm_id: str) -> Preset:
    """The tuned settings for the pair, or none, which leaves the algorithm's defaults."""
    return PRESETS.get((environment_id, algorithm_id), Preset(100_000, {}))
