"""Large things on their way in and out of the database: datasets, and the state of a job with a full replay buffer."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import pgengine
from benchmarks import rig
from pgengine_client import Client

FORMATS = {
    "CSV": ("obs_0,obs_1,obs_2,obs_3,action", "%.6f,%.6f,%.6f,%.6f,%d", "rows.csv"),
    "JSON Lines": ("", '{"observation": [%.6f, %.6f, %.6f, %.6f], "action": %d}', "rows.jsonl"),
}
FILLS_FAST = {"n_envs": 256, "train_freq": 16, "net_arch": [64, 64]}


def seconds(work: Callable[[], object]) -> str:
    began = time.perf_counter()
    work()
    return f"{time.perf_counter() - began:.2f} s"


def dataset_row(client: Client, folder: Path, kind: str, rows: int) -> list[str]:
    header, line, name = FORMATS[kind]
    rng, file = np.random.default_rng(0), folder / name
    table = np.column_stack([rng.standard_normal((rows, 4)), rng.integers(2, size=rows)])
    np.savetxt(file, table, line, header=header, comments="")
    command = [sys.executable, "-m", "pgengine_server", "datasets", "upload", str(file)]
    works = (
        lambda: pgengine.read_dataset(file),
        lambda: client.upload_dataset(file),
        lambda: subprocess.run(command, check=True, capture_output=True, env=os.environ | {"PGENGINE_URL": client.url}),
        lambda: client.download_dataset(next(client.datasets())["id"], file),
    )
    return [kind, f"{rows:,}", f"{file.stat().st_size / 1e6:.1f}", *map(seconds, works)]


def replay_row(client: Client, size: int) -> list[str]:
    settings = FILLS_FAST | {"buffer_size": size}
    job_id = client.submit("Pendulum-v1", "sac", hyperparameters=settings, total_steps=10**12)["id"]

    def until(field: str, good: Callable[..., bool]) -> None:
        while not good(client.job(job_id)[field]):
            time.sleep(0.05)

    until("steps", lambda steps: steps > size)
    pausing = seconds(lambda: (client.pause(job_id), until("status", "paused".__eq__)))
    saved = client.job(job_id)["steps"]
    resuming = seconds(lambda: (client.resume(job_id), until("steps", saved.__lt__)))
    client.delete(job_id)
    return [f"{size:,}", pausing, resuming]


if __name__ == "__main__":
    assert pgengine.read_dataset  # imports the engine
    with rig.server() as server, tempfile.TemporaryDirectory() as name:
        found = (dataset_row(server, Path(name), kind, rows) for kind in FORMATS for rows in (1000, 10**5, 10**6))
        rig.table(["Dataset", "Rows", "MB", "Read in the library", "Upload", "By the command", "Download"], found)
        found = (replay_row(server, size) for size in (10**5, 10**6, 10**7))
        rig.table(["Transitions in a full buffer", "Pause", "Resume, until its next report"], found)
