"""Training speed on one core, beside the peers. Ours is from POST to succeeded, with curves and evaluations on."""

import json
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median
from typing import Any

from benchmarks import rig
from pgengine_client import Client

OUR_SECONDS, PEER_SECONDS = 6, 2  # ours includes a job's start and end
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


def compare(client: Client, name: str, python: str, rounds: int) -> list[str]:
    load, rates = json.loads((rig.HERE / "workloads.json").read_text())[name], defaultdict(list)
    with ExitStack() as stack:
        peers = {peer: stack.enter_context(rig.warm_peer(python, peer, json.dumps(load))) for peer in PEERS[name]}
        rate = our_rate(client, load, 500 if load["algorithm"] == "sac" else 30_000)
        for _ in range(rounds):
            rate = our_rate(client, load, round(OUR_SECONDS * rate))
            theirs = {peer: run(PEER_SECONDS) for peer, run in peers.items()}
            for who, figure in (theirs | {"ours": rate, "ratio": rate / max(theirs.values())}).items():
                rates[who].append(figure)
    ratios = rates["ratio"]
    cells = [f"{median(rates[who]):,.0f}" if rates[who] else "" for who in ("ours", *NAMES)]
    return [name, *cells, f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"]


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("workloads", nargs="*", default=[*PEERS, "first-job"])
    options = parser.parse_args()
    with rig.server() as client:
        rows = [compare(client, name, options.peers, options.rounds) for name in options.workloads if name in PEERS]
        rig.table(["Work", "pgengine", *NAMES.values(), "Over the fastest"], rows)
        if "first-job" in options.workloads:
            first_job(client, options.peers, options.rounds)


if __name__ == "__main__":
    main()
