"""Seconds from POST to a solved task, beside each peer's training time with its own tuned settings."""

import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from benchmarks import rig
from pgengine_client import Client

TASKS = {"CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -200}
NAMES = {"sb3": "SB3 PPO", "sbx": "SBX PPO", "rejax": "rejax PPO", "rejax-sac": "rejax SAC", "rltools": "RLtools SAC"}


def ours(client: Client, environment: str, seed: int) -> float:
    began = time.perf_counter()
    job = client.train(environment, "ppo", seed=seed, target_score=TASKS[environment], eval_freq=4096)
    return time.perf_counter() - began if job["steps"] < job["total_steps"] else float("inf")


def race(client: Client, environment: str, python: str, seeds: int) -> list[str]:
    names, seconds = list(NAMES)[: 5 if environment == "Pendulum-v1" else 3], defaultdict(list)
    with ExitStack() as stack:
        racers = {"ours": lambda seed: ours(client, environment, seed)}
        for name in names:
            racers[name] = stack.enter_context(rig.warm_peer(python, "solve.py", name, environment, TASKS[environment]))
        for seed in range(seeds):
            for name, racer in racers.items():
                seconds[name].append(racer(seed))
    medians = {name: median(each) for name, each in seconds.items()}
    own = medians.pop("ours")
    peers = ", ".join(f"{NAMES[name]} {medians[name]:.3g}" for name in sorted(medians, key=medians.get))
    ratios = (f"{theirs / own:.1f}x" for theirs in (min(medians.values()), medians["sb3"]))
    return [environment, f"{own:.3f}", f"{max(seconds['ours']):.3f}", peers, *ratios]


if __name__ == "__main__":
    parser = rig.arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    with rig.server() as server:
        rows = (race(server, environment, options.peers, options.seeds) for environment in TASKS)
        rig.table(["Task", "pgengine", "Its worst seed", "Peers", "Over the fastest", "Over SB3"], rows)
