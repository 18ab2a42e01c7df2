"""Whether jobs learn. Each row trains on its seeds, and each policy is judged on 100 fresh episodes in Gymnasium."""

import argparse
import sys
from statistics import median
from typing import Any, NamedTuple

import pgengine
from benchmarks.tasks import judge


class Row(NamedTuple):
    environment: str
    algorithm: str
    target: float
    needed: int = 8
    seeds: int = 10
    note: str = "preset"
    job: dict[str, Any] = {}  # noqa: RUF012


def _with(total_steps: int | None = None, **hyperparameters: Any) -> dict[str, Any]:
    return {"total_steps": total_steps, "hyperparameters": hyperparameters}


_CART_POLE = ("ppg", "a3c", "impala", "acktr", "acer", "svpg", "sac", "reinforce", "reinforce_baseline", "actor_critic")
_BLIND = {"n_envs": 16, "n_steps": 64, "batch_size": 256, "n_epochs": 4, "learning_rate": {"start": 0.003, "end": 0}}
_TALK = "mpe/simple_speaker_listener-v4"
ROWS = [
    *(Row("CartPole-v1", algorithm, 475, needed=9) for algorithm in ("ppo", "a2c", "trpo")),
    *(Row("CartPole-v1", algorithm, 475) for algorithm in (*_CART_POLE, "finite_difference")),
    Row("Acrobot-v1", "ppo", -100, needed=9),
    *(Row("Pendulum-v1", algorithm, -200, needed=9) for algorithm in ("ppo", "sac")),
    *(Row("Pendulum-v1", algorithm, -200) for algorithm in ("td3", "ddpg", "d4pg", "dpg")),
    Row("MountainCarContinuous-v0", "ppo", 90),
    Row("pgengine/Arm6DOF-v0", "ppo", 0.9, 3, 3, "preset; share of targets reached"),
    Row("Taxi-v4", "ppo", 7, 3, 3, "masked", _with(300_000, action_masking=True)),
    Row(
        "Catch-v0",
        "ppo",
        0.9,
        3,
        3,
        "CNN",
        _with(40_000, n_envs=8, n_steps=64, batch_size=128, n_epochs=4, learning_rate=0.001),
    ),
    Row("BlindCartPole-v0", "ppo", 475, 3, 3, "GRU", _with(150_000, **_BLIND, recurrent="gru", recurrent_size=32)),
    Row("BlindCartPole-v0", "ppo", 475, 3, 3, "two frames", _with(150_000, **_BLIND, n_stack=2)),
    Row("BlindCartPole-v0", "ppo", 475, 0, 3, "no memory, which should fail", _with(150_000, **_BLIND)),
    Row(_TALK, "maddpg", -10, 3, 3),
    Row(_TALK, "maddpg", -10, 0, 3, "independent DDPG, which should fail", _with(centralized_critic=False)),
]


def score(row: Row, seed: int) -> tuple[float, int]:
    result = pgengine.train(row.environment, row.algorithm, seed=seed, **row.job)
    judged = judge(result.policy, row.environment, seed)
    return judged.terminated if "Arm" in row.environment else judged.mean_return, result.spec.total_steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="environments or algorithms to run; all by default")
    only, misses = set(parser.parse_args().only), 0
    print(
        "| Environment | Algorithm | Settings | Steps | Target | Seeds that reach it | Median | Worst |\n|"
        + " --- |" * 8
    )
    for row in (row for row in ROWS if not only or only & {row.environment, row.algorithm}):
        scores, (steps, *_) = zip(*(score(row, seed) for seed in range(row.seeds)), strict=True)
        reached = sum(each >= row.target for each in scores)
        misses += reached < row.needed
        cells = [f"{steps:,}", row.target, f"{reached} of {row.seeds}", f"{median(scores):.4g}", f"{min(scores):.4g}"]
        print("| " + " | ".join(map(str, [row.environment, f"`{row.algorithm}`", row.note, *cells])) + " |", flush=True)
    sys.exit(misses)


if __name__ == "__main__":
    main()
