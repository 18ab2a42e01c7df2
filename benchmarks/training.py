"""Training speed on one core, beside the peers. Ours is from POST to succeeded, with curves and evaluations on."""

import json
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median
from typing import Any

from benchmarks import limits, rig
from benchmarks.peers import environments
from pgengine_client import Client

OUR_SECONDS, PEER_SECONDS = 4, 1  # ours includes a job's start and end
CNN_SECONDS = 20  # which with torch's import and millions of weights to set up and store take seconds
NAMES = {"sb3": "SB3", "sbx": "SBX", "rejax": "rejax", "rltools": "RLtools", "torch": "plain torch"}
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


def compare(client: Client, name: str, python: str, rounds: int) -> list[str]:
    load, rates = dict(WORKLOADS[name]), defaultdict(list)
    names, job = load.pop("peers"), job_for(client, load)
    # Ten evaluations of 20 episodes suit a job of minutes. In one of seconds they would outnumber its own steps.
    episodes = 20 if job["environment"] in ("CartPole-v1", "Pendulum-v1") and "recurrent" not in load else 1
    job |= {"n_eval_episodes": episodes} | ({} if episodes > 1 else {"eval_freq": 10**9})
    with ExitStack() as stack:
        peers = {peer: stack.enter_context(rig.warm_peer(python, "train.py", peer, json.dumps(load))) for peer in names}
        trial = 1 if "activation_fn" in load else 4 * job["hyperparameters"].get("learning_starts", 2500) + 200
        _, pace = our_rate(client, job | {"eval_freq": 10**9}, trial)
        seconds = CNN_SECONDS if "activation_fn" in load else OUR_SECONDS if peers else 1
        for _ in range(rounds if peers else 1):
            rate, pace = our_rate(client, job, round(seconds * pace))
            for who, figure in {"ours": rate, **{peer: run(PEER_SECONDS) for peer, run in peers.items()}}.items():
                rates[who].append(figure)
            if limit := limits.steps_per_second(load):
                rates["share"].append(rate / limit)
    ratios = [
        ours / max(theirs) for ours, *theirs in zip(*(rates[who] for who in ("ours", *peers)), strict=True) if theirs
    ]
    return [
        name,
        f"{median(rates['ours']):,.0f}",
        ", ".join(
            f"{NAMES[peer]} {median(rates[peer]):,.0f}" for peer in sorted(peers, key=lambda p: -median(rates[p]))
        ),
        f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else "",
        f"{median(rates['share']):.0%}" if rates["share"] else "",
    ]


def main() -> None:
    parser = rig.arguments(__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    options = parser.parse_args()
    with rig.server(PGENGINE_ENV_MODULES=environments.__name__, PYTHONPATH=str(rig.HERE.parent)) as client:
        rows = (compare(client, name, options.peers, options.rounds) for name in options.workloads)
        rig.table(["Work", "pgengine", "Peers", "Over the fastest", "Of the limit"], rows)
    print(f"The core's peak was {2 * limits.peak() / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
