"""The time to export a policy as ONNX, and queries per second through the Open Inference Protocol beside `act`."""

import json
import struct
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import pgengine
from benchmarks import rig
from benchmarks.serving import load
from pgengine_client import Client

NETWORKS = {
    "64 × 64": {},
    "LSTM of 256": {"recurrent": "lstm", "recurrent_size": 256},
    "3 × 2,048": {"net_arch": {"pi": [2048] * 3, "vf": [8]}},
}
CONNECTIONS = 1, 64
SHORT = {"n_envs": 1, "n_steps": 16, "batch_size": 16, "n_epochs": 1}


def milliseconds(work: Callable[[], object], rounds: int) -> str:
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return f"{1000 * median(times[1:]):,.1f} ms"  # the first round imports


def export_row(client: Client, folder: Path, name: str, rounds: int) -> list[str]:
    fields = {"hyperparameters": SHORT | NETWORKS[name], "total_steps": 16, "n_eval_episodes": 1}
    policy = pgengine.train("CartPole-v1", "ppo", **fields).policy
    policy.save(file := folder / "policy.safetensors")
    works = (
        partial(pgengine.export_onnx, policy, folder / "policy.onnx"),
        partial(client.export_onnx, client.upload_policy(file)["id"], folder / "policy.onnx"),
    )
    return [name, f"{file.stat().st_size:,}", *(milliseconds(work, rounds) for work in works)]


def script(path: Path, header: object, data: bytes = b"") -> Path:
    """wrk's script for a request."""
    text = json.dumps(header).encode()
    body = "".join(f"\\{byte:03}" for byte in text + data)
    length = f'wrk.headers["Inference-Header-Content-Length"] = "{len(text)}"\n' if data else ""
    path.write_text(f'wrk.method = "POST"\n{length}wrk.body = "{body}"\n')
    return path


def main() -> None:
    rounds, values = rig.arguments(__doc__).parse_args().rounds, [0.01, 0.1, -0.02, -0.1]
    with rig.server() as client, tempfile.TemporaryDirectory() as name:
        folder, job = Path(name), next(client.jobs())["id"]
        rows = (export_row(client, folder, network, rounds) for network in NETWORKS)
        rig.table(["Network", "Bytes", "In the library", "Over HTTP"], rows)

        tensor = {"name": "observation", "datatype": "FP32", "shape": [1, 4]}
        binary = {
            "inputs": [tensor | {"parameters": {"binary_data_size": 16}}],
            "parameters": {"binary_data_output": True},
        }
        act, infer = f"{client.url}/v1/policies/{job}/act", f"{client.url}/v2/models/{job}/infer"
        ways = {
            "act": (act, script(folder / "act.lua", {"observation": values})),
            "infer, JSON": (infer, script(folder / "json.lua", {"inputs": [tensor | {"data": values}]})),
            "infer, binary": (infer, script(folder / "binary.lua", binary, struct.pack("<4f", *values))),
        }
        runs = [
            {(way, n): load(url, n, lua)[0] for n in CONNECTIONS for way, (url, lua) in ways.items()}
            for _ in range(rounds)
        ]
    rates = ([way, *(f"{median(run[way, n] for run in runs):,.0f}" for n in CONNECTIONS)] for way in ways)
    print()
    rig.table(["Queries per second", "1 connection", "64 connections"], rates)


if __name__ == "__main__":
    main()
