"""Action queries per second under wrk, beside LitServe and FastAPI around Stable-Baselines3."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median

import psutil

from benchmarks import rig
from pgengine_client import Client

CASES = {
    "1 connection": (1, "act.lua"),
    "64 connections": (64, "act.lua"),
    "Batches of 64, 1 connection": (1, "act_batch.lua"),
    "Batches of 64, 64 connections": (64, "act_batch.lua"),
}
_MILLISECONDS = {"us": 1e-3, "ms": 1, "s": 1e3}


def load(url: str, connections: int, script: Path = rig.HERE / "act.lua") -> tuple[float, float]:
    """Queries per second, and the 99th percentile in milliseconds."""
    command = ["wrk", "-t1", f"-c{connections}", "-d2s", "--latency", "-s", str(script), url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    ((p99, unit),) = re.findall(r"99%\s+([\d.]+)(\w+)", report)
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", report)[0]), float(p99) * _MILLISECONDS[unit]


@contextmanager
def training(client: Client) -> Iterator[None]:
    job_id = client.submit("CartPole-v1", "ppo", total_steps=10**12)["id"]
    next(event for event in client.events(job_id) if event.type == "metrics")
    yield
    client.delete(job_id)


@contextmanager
def awake(processes: list[psutil.Process]) -> Iterator[None]:
    """LitServe polls even when idle, which would take a tenth of the core from the others."""
    for process in processes:
        process.resume()
    yield
    for process in processes:
        process.suspend()


def main() -> None:
    options, script = rig.arguments(__doc__).parse_args(), str(rig.HERE / "peers" / "serve.py")
    with (
        rig.server() as in_process,
        rig.server(PGENGINE_INFERENCE="worker") as on_worker,
        rig.server(cores=rig.DRIVER_CORE) as beside_wrk,
        rig.listening(options.peers, script, "fastapi") as fastapi,
        rig.listening(options.peers, script, "litserve") as litserve,
    ):
        # The peers' policy has these widths.
        policies = [
            each.train("CartPole-v1", "ppo", hyperparameters={"net_arch": [64, 64]}) for each in (in_process, on_worker)
        ]
        ours = f"{in_process.url}/v1/policies/{policies[0]['id']}/act"
        (lit,) = (child for child in psutil.Process().children() if "litserve" in child.cmdline())
        with awake(pollers := [lit, *lit.children(recursive=True)]):
            load(f"{litserve}/predict", 1)
        servers = {
            "pgengine": (ours, nullcontext),
            "pgengine, with a job training on wrk's core": (ours, lambda: training(beside_wrk)),
            "pgengine, on a worker": (f"{on_worker.url}/v1/policies/{policies[1]['id']}/act", nullcontext),
            "FastAPI around SB3": (f"{fastapi}/predict", nullcontext),
            "LitServe around SB3": (f"{litserve}/predict", lambda: awake(pollers)),
            "An empty FastAPI route": (f"{fastapi}/empty", nullcontext),
        }
        figures = defaultdict(list)
        for _ in range(options.rounds):
            for case, (connections, body) in CASES.items():
                for name, (url, meanwhile) in servers.items():
                    with meanwhile():
                        figures[name, case].append(load(url, connections, rig.HERE / body))
    medians = {key: [median(each) for each in zip(*runs, strict=True)] for key, runs in figures.items()}
    rows = [[name, *("{:,.0f} ({:.3g} ms)".format(*medians[name, case]) for case in CASES)] for name in servers]
    better = [max(medians[name, case][0] for name in servers if "SB3" in name) for case in CASES]
    ratios = [f"{medians['pgengine', case][0] / best:.1f}x" for case, best in zip(CASES, better, strict=True)]
    rig.table(["Server", *CASES], [*rows, ["pgengine over the better peer", *ratios]])


if __name__ == "__main__":
    main()
