"""What a second core gives: to one large job, to two jobs on two workers, and to bare arithmetic."""

import subprocess
import sys
import time
from statistics import median

from benchmarks import rig
from benchmarks.training import WORKLOADS, job_for
from pgengine_client import Client

LARGE = {
    "PPO, 2 × 512": (WORKLOADS["ppo-wide"] | {"hidden": [512, 512]}, 131_072),
    "SAC, 2 × 256": (WORKLOADS["sac"], 1500),
}
_PEAK = (
    "from benchmarks import limits, rig; rig.MEASURED_CORE = {}; input(); print(sum(limits.peak() for _ in range(20)))"
)


def rate(client: Client, load: dict, steps: int, jobs: int = 1) -> float:
    request = job_for(client, {name: value for name, value in load.items() if name != "peers"})
    began = time.perf_counter()
    submitted = [client.submit(**request, total_steps=steps, eval_freq=steps) for _ in range(jobs)]
    return sum(client.wait(job["id"])["steps"] for job in submitted) / (time.perf_counter() - began)


def arithmetic(*cores: int) -> float:
    commands = [["taskset", "-c", rig.BOTH_CORES, sys.executable, "-c", _PEAK.format(core)] for core in cores]
    processes = [subprocess.Popen(each, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for each in commands]
    time.sleep(2)  # until all have imported
    for process in processes:
        print(file=process.stdin, flush=True)
    return sum(float(process.communicate()[0]) for process in processes) / 20 * 2e-9


if __name__ == "__main__":
    rounds = range(rig.arguments(__doc__).parse_args().rounds)
    with rig.server() as one, rig.server(workers=2, cores=rig.BOTH_CORES) as two:
        pairs = {
            f"One job: {name}": [(rate(one, *job), rate(two, *job)) for _ in rounds] for name, job in LARGE.items()
        }
        for name, job in {"ppo-small": (WORKLOADS["ppo-small"], 10**6), "sac": (WORKLOADS["sac"], 1000)}.items():
            pairs[f"Two jobs: {name}"] = [(rate(one, *job), rate(two, *job, jobs=2)) for _ in rounds]
    alone, both = (rig.MEASURED_CORE,), (rig.DRIVER_CORE, rig.MEASURED_CORE)
    pairs["Bare products, GFLOP/s"] = [(arithmetic(*alone), arithmetic(*both)) for _ in rounds]
    rows = [
        [name, *(f"{median(side):,.0f}" for side in zip(*runs, strict=True)), f"{median(b / a for a, b in runs):.2f}x"]
        for name, runs in pairs.items()
    ]
    rig.table(["Work", "One core", "Two cores", "Gain"], rows)
