"""What the timings share: whatever is measured runs on one core, and whatever measures it on another."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from pgengine_client import Client

HERE = Path(__file__).parent
DRIVER_CORE, *_, MEASURED_CORE = sorted(os.sched_getaffinity(0))
BOTH_CORES = f"{DRIVER_CORE},{MEASURED_CORE}"
_PINNED = ["taskset", "-c", str(MEASURED_CORE)]
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
os.sched_setaffinity(0, {DRIVER_CORE})


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="the Python that has the peers installed")
    parser.add_argument("--rounds", type=int, default=3, help="interleaved rounds; the median is reported")
    return parser


@contextmanager
def warm_peer(python: str, script: str, *arguments: object) -> Iterator["Peer"]:
    """A script in peers/ that answers each line of its input with a figure. In between it sleeps."""
    command, pipe = [*_PINNED, python, str(HERE / "peers" / script), *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(command, env=os.environ | _ONE_THREAD, stdin=pipe, stdout=pipe, text=True) as process:
        next(line for line in process.stdout or () if line.startswith("ready"))
        yield Peer(process)


class Peer(NamedTuple):
    process: subprocess.Popen[str]

    def __call__(self, question: float) -> float:
        print(question, file=self.process.stdin, flush=True)
        return next(float(line.split()[1]) for line in self.process.stdout or () if line.startswith("figure"))


@contextmanager
def listening(*command: str, cores: object = MEASURED_CORE, **environment: str) -> Iterator[str]:
    """Runs the command with a free port as its last argument, and gives its URL once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, variables = f"http://127.0.0.1:{port}", os.environ | _ONE_THREAD | environment
    with subprocess.Popen(
        ["taskset", "-c", str(cores), *command, str(port)],
        env=variables,
        stderr=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    ) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(url)
                    break
                time.sleep(0.1)
            yield url
        finally:
            family = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            for survivor in psutil.wait_procs(family, 5)[1]:  # LitServe leaves its workers running
                survivor.kill()
            process.kill()


@contextmanager
def server(workers: int = 1, cores: object = MEASURED_CORE, **environment: str) -> Iterator[Client]:
    """A warm embedded server. The API, the workers and the database all share the `cores`."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pgengine_server", "serve", "--workers", str(workers), "--port"]
        environment = {"PGENGINE_DATA_DIR": folder} | environment
        with listening(*command, cores=cores, **environment) as url, Client(url) as client:
            client.train("CartPole-v1", "ppo")
            yield client


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
