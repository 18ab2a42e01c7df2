"""Tuned settings, so that a job that names only an environment and an algorithm learns."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    total_steps: int
    hyperparameters: dict[str, Any]


def _decaying(start: float) -> dict[str, Any]:
    return {"type": "linear", "start": start, "end": 0.0}


PRESETS: dict[tuple[str, str], Preset] = {
    ("CartPole-v1", "ppo"): Preset(
        100_000, {"n_envs": 8, "n_steps": 128, "batch_size": 256, "learning_rate": _decaying(1e-3)}
    ),
}


def preset(environment_id: str, algorithm_id: str) -> Preset:
    """The tuned settings for the pair, or none, which leaves the algorithm's defaults."""
    return PRESETS.get((environment_id, algorithm_id), Preset(100_000, {}))
