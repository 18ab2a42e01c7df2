"""Training speed on one core, beside the peers. Ours is from POST to succeeded, with curves and evaluations on."""

import json
import time
from collections import defaultdict
from statistics import median
from typing import Any

import rig

from pgengine_client import Client

SECONDS = 4
PEERS = {
    "ppo-small": ("sb3", "sbx", "rejax"),
    "ppo-wide": ("sb3", "sbx", "rejax"),
    "ppo-box": ("sb3", "rejax", "rltools"),
    "ppo-mujoco": ("sb3", "sbx", "rltools"),
    "a2c": ("sb3",),
    "trpo": ("sb3",),
    "sac-small": ("sb3", "sbx", "rejax", "rltools"),
    "sac": ("sb3", "sbx", "rejax", "rltools"),
}
NAMES = {"sb3": "Stable-Baselines3", "sbx": "SBX", "rejax": "rejax", "rltools": "RLtools"}


def our_rate(client: Client, load: dict[str, Any], steps: int) -> float:
    load = dict(load)
    environment, algorithm, widths = load.pop("env"), load.pop("algorithm"), load.pop("hidden")
    # The algorithm's defaults are spelt out, so that a preset cannot make the work lighter.
    schema = next(item for item in client.algorithms() if item["id"] == algorithm)["hyperparameters"]
    defaults = {name: field["default"] for name, field in schema["properties"].items()}
    start = time.perf_counter()
    job = client.train(
        environment, algorithm, hyperparameters=defaults | load | {"net_arch": widths}, total_steps=steps
    )
    return job["steps"] / (time.perf_counter() - start)


def first_job(client: Client, peers: str, rounds: int) -> None:
    ours, theirs = [], []
    for seed in range(rounds):
        start = time.perf_counter()
        job = client.train("CartPole-v1", "ppo", seed=seed)
        ours.append(time.perf_counter() - start)
        theirs.append(rig.peer_figure(peers, "learn.py", json.dumps(job)))
    row = [f"{median(ours):.2f} s", f"{median(theirs):.1f} s", f"{median(theirs) / median(ours):.0f}x"]
    rig.table(["POST to succeeded", "Stable-Baselines3's `learn`", "Ratio"], [row])


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("workloads", nargs="*", default=[*PEERS, "first-job"])
    options = parser.parse_args()
    loads, rows = json.loads((rig.HERE / "workloads.json").read_text()), []
    with rig.server() as client:
        for name in (name for name in options.workloads if name != "first-job"):
            rates, steps = defaultdict(list), 500 if name.startswith("sac") else 50_000
            steps = max(steps, round(SECONDS * our_rate(client, loads[name], steps)))
            for _ in range(options.rounds):
                rates["ours"].append(our_rate(client, loads[name], steps))
                steps = round(SECONDS * rates["ours"][-1])
                for peer in PEERS[name]:
                    rates[peer].append(
                        rig.peer_figure(options.peers, "train.py", peer, json.dumps(loads[name]), SECONDS)
                    )
            ours, *theirs = (median(rates[who] or [0]) for who in ("ours", *NAMES))
            rows.append(
                [name, *(f"{rate:,.0f}" if rate else "" for rate in (ours, *theirs)), f"{ours / max(theirs):.2f}x"]
            )
        rig.table(["Work", "pgengine", *NAMES.values(), "Over the fastest"], rows)
        if "first-job" in options.workloads:
            first_job(client, options.peers, options.rounds)


if __name__ == "__main__":
    main()
