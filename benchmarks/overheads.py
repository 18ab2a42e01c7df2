"""What is not training: starting up, each job's way through the server, and memory."""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil

from benchmarks import rig
from benchmarks.dashboard_calls import fill
from benchmarks.training import WORKLOADS, job_for
from pgengine_client import Client
from pgengine_server import store
from pgengine_server.settings import Settings

COMMAND = ["taskset", "-c", rig.BOTH_CORES, str(Path(sys.executable).with_name("pgengine"))]
TINY = {"environment": "CartPole-v1", "algorithm": "ppo", "total_steps": 256}


def help_seconds() -> float:
    began = time.perf_counter()
    subprocess.check_output([*COMMAND, "--help"])
    return time.perf_counter() - began


def start_seconds(folder: str) -> float:
    began, command = time.perf_counter(), [*COMMAND, "serve", "--port", "0", "--data-dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        server.stdout.readline()
        seconds = time.perf_counter() - began
        server.terminate()
    return seconds


def burst(client: Client, jobs: int = 500) -> str:
    began = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        submitted = list(pool.map(lambda _: client.create(TINY)["id"], range(jobs)))
    client.wait(submitted[-1])
    seconds = time.perf_counter() - began
    assert all(client.wait(job_id)["status"] == "succeeded" for job_id in submitted)
    return f"{1000 * seconds / jobs:.1f} ms"


def memory() -> str:
    """Of the one server that is running."""
    processes = psutil.Process().children(recursive=True)
    (trainer,) = (each for each in processes if "trainer_main" in " ".join(each.cmdline()))
    whole = sum(each.memory_full_info().pss for each in processes)
    return f"{trainer.memory_info().rss / 2**20:.0f} MiB; the whole server {whole / 2**20:.0f} MiB"


def rows(python: str, steps: int):
    yield "`pgengine --help`", f"{median(help_seconds() for _ in range(9)):.2f} s"
    with tempfile.TemporaryDirectory() as folder:
        start_seconds(folder)
        yield "A second `pgengine serve`, until ready", f"{median(start_seconds(folder) for _ in range(3)):.1f} s"
    load = {name: value for name, value in WORKLOADS["ppo-small"].items() if name != "peers"}
    with rig.warm_peer(python, "train.py", "sb3", json.dumps(load)) as peer:
        peer(1)
        yield "Memory of SB3 on ppo-small", f"{psutil.Process(peer.process.pid).memory_info().rss / 2**20:.0f} MiB"
    with tempfile.TemporaryDirectory() as folder, rig.server(PGENGINE_DATA_DIR=folder) as client:
        client.train(**job_for(client, load), total_steps=10**6)
        yield "Memory of our trainer on ppo-small", memory()
        yield "Each of 500 tiny jobs submitted at once, all in", burst(client)
        yield "The next 500", burst(client)
        yield "Memory after those 1,000 jobs", memory()
        fill(store.connect(Settings(data_dir=folder)), 10_000, 10**5)
        yield "500 more, with 10,000 more jobs in the tables", burst(client)
        light = {"n_envs": 64, "n_steps": 128, "batch_size": 1024, "n_epochs": 1}
        job_id = client.submit("CartPole-v1", "ppo", hyperparameters=light, total_steps=steps)["id"]
        for share in (0.1, 0.95):
            while client.job(job_id)["steps"] < share * steps:
                time.sleep(0.2)
            yield f"Memory {share:.0%} of the way through a job of {steps:,} steps", memory()


if __name__ == "__main__":
    parser = rig.arguments(__doc__)
    parser.add_argument("--steps", type=int, default=10**8)
    options = parser.parse_args()
    rig.table(["What", "Measured"], rows(options.peers, options.steps))
