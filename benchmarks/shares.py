"""Where a training step's time goes, as Linux's `perf` samples it."""

import os
import re
import subprocess
import tempfile
from collections import Counter

from benchmarks import rig
from benchmarks.peers import environments  # noqa: F401
from benchmarks.training import WORKLOADS
from pgengine.algorithms import ALGORITHMS
from pgengine.library import make_spec
from pgengine.trainer import Trainer

PARTS = {"Kernels": r"\[JIT\]|libm\.", "MuJoCo": r"libmujoco", "Python, NumPy and the rest": r""}
NAMES = ("ppo-small", "ppo-wide", "ppo-mujoco", "sac-small", "td3", "ppo-odd", "sac-odd", "sac-300-inputs")


def shares(name: str) -> list[str]:
    load = {key: value for key, value in WORKLOADS[name].items() if key != "peers"}
    environment, algorithm, load["net_arch"] = map(load.pop, ("env", "algorithm", "hidden"))
    settings = ALGORITHMS[algorithm].Hyperparameters(**load, cores=1).model_dump(mode="json")
    trainer = Trainer(make_spec(environment, algorithm, hyperparameters=settings, total_steps=10**12))
    trainer.advance(0.5)
    with tempfile.TemporaryDirectory() as folder:
        record = ["perf", "record", "-qe", "cpu-clock", "-o", "perf.data", "-p", str(os.getpid()), "sleep", "3"]
        with subprocess.Popen(record, cwd=folder) as sampler:
            while sampler.poll() is None:
                trainer.advance(0.05)
        report = subprocess.check_output(["perf", "report", "-i", "perf.data", "--sort", "dso"], cwd=folder, text=True)
    found = Counter()
    for percent, library in re.findall(r"^ +([\d.]+)% +(.*)", report, re.MULTILINE):
        found[next(part for part, pattern in PARTS.items() if re.match(pattern, library))] += float(percent)
    return [name, *(f"{found[part]:.0f}%" if found[part] else "" for part in PARTS)]


if __name__ == "__main__":
    rig.table(["Work", *PARTS], map(shares, NAMES))
