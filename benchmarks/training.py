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
NAMES = {"sb3": "Stable-Baselines3", "sbx": "SBX", "rejax": "rejax", "rltools": "RLtools", "torch": "Plain torch"}
WORKLOADS = json.loads((rig.HERE / "workloads.json").read_text())


def job_for(client: Client, load: dict[str, Any]) -> dict[str, Any]:
    load = dict(load)
    job, widths = {"environment": load.pop("env"), "algorithm": load.pop("algorithm")}, load.pop("hidden")
    entry = next(item for item in client.algorithms() if item["id"] == job["algorithm"])
    if entry["needs_dataset"]:
        recording = client.create({"kind": "record", "policy": client.train(job["environment"], "ppo")["id"]})
        job["dataset"] = client.wait(recording["id"])["dataset_id"]
    # The algorithm's defaults are spelt out, so that a preset cannot make the work lighter.
    defaults = {name: field["default"] for name, field in entry["hyperparameters"]["properties"].items()}
    return job | {"hyperparameters": defaults | load | {"net_arch": widths}}


def our_rate(client: Client, job: dict[str, Any], steps: int) -> tuple[float, float]:
    """Over the whole job, and as its curve `time/fps` has it between evaluations."""
    start = time.perf_counter()
    done = client.train(**job, total_steps=steps)
    rate = done["steps"] / (time.perf_counter() - start)
    return rate, median(point["value"] for point in client.curves(done["id"], "time/fps"))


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
    load, rates = dict(WORKLOADS[name]), defaultdict(list)
    names, job = load.pop("peers"), job_for(client, load)
    job["n_eval_episodes"] = 20 if job["environment"] in ("CartPole-v1", "Pendulum-v1") else 1
    with ExitStack() as stack:
        peers = {peer: stack.enter_context(rig.warm_peer(python, peer, json.dumps(load))) for peer in names}
        trial = 4 * job["hyperparameters"].get("learning_starts", 2500) + 200  # mostly past any warm-up
        _, pace = our_rate(client, job | {"eval_freq": 10**9}, trial)
        for _ in range(rounds if peers else 1):
            rate, pace = our_rate(client, job, round(OUR_SECONDS * pace))
            for who, figure in {"ours": rate, **{peer: run(PEER_SECONDS) for peer, run in peers.items()}}.items():
                rates[who].append(figure)
    ratios = [ours / max(theirs) for ours, *theirs in zip(*rates.values(), strict=True) if theirs]
    cells = [f"{median(rates[who]):,.0f}" if rates[who] else "" for who in ("ours", *NAMES)]
    return [name, *cells, f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else ""]


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, "first-job"])
    options = parser.parse_args()
    with rig.server() as client:
        rows = (compare(client, name, options.peers, options.rounds) for name in options.workloads if name in WORKLOADS)
        rig.table(["Work", "pgengine", *NAMES.values(), "Over the fastest"], rows)
        if "first-job" in options.workloads:
            first_job(client, options.peers, options.rounds)


if __name__ == "__main__":
    main()
