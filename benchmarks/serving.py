"""Action queries per second under wrk, beside an empty FastAPI route and FastAPI around Stable-Baselines3."""

import re
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import rig

CONNECTIONS = (1, 64)
_MILLISECONDS = {"us": 1e-3, "ms": 1, "s": 1e3}


def load(url: str, connections: int, script: Path = rig.HERE / "act.lua") -> tuple[float, float]:
    """Queries per second, and the 99th percentile in milliseconds."""
    command = ["wrk", "-t1", f"-c{connections}", "-d3s", "--latency", "-s", str(script), url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    ((p99, unit),) = re.findall(r"99%\s+([\d.]+)(\w+)", report)
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", report)[0]), float(p99) * _MILLISECONDS[unit]


def main() -> None:
    options = rig.arguments(__doc__).parse_args()
    with (
        rig.server() as in_process,
        rig.server(PGENGINE_INFERENCE="worker") as on_worker,
        rig.listening(options.peers, str(rig.HERE / "peers" / "serve.py")) as peer,
    ):
        urls = {
            "pgengine, in the API": f"{in_process.url}/v1/policies/{next(in_process.jobs())['id']}/act",
            "pgengine, on a worker": f"{on_worker.url}/v1/policies/{next(on_worker.jobs())['id']}/act",
            "An empty FastAPI route": f"{peer}/empty",
            "FastAPI around Stable-Baselines3": f"{peer}/predict",
        }
        figures = defaultdict(list)
        for _ in range(options.rounds):
            for connections in CONNECTIONS:
                for name, url in urls.items():
                    figures[name, connections].append(load(url, connections))
    cells = {key: "{:,.0f} ({:.1f} ms)".format(*map(median, zip(*runs, strict=True))) for key, runs in figures.items()}
    rows = [[name, *(cells[name, connections] for connections in CONNECTIONS)] for name in urls]
    rig.table(["Server", "1 connection (p99)", "64 connections (p99)"], rows)


if __name__ == "__main__":
    main()
