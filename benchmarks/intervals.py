"""How often an interval holds the true interquartile mean, and a comparison of equals finds a difference."""

import argparse

import numpy as np

from benchmarks.rig import table
from pgengine.intervals import compare, iqm, summarise

RUNS = (5, 8, 10, 20)
rng = np.random.default_rng(0)
SHAPES = {
    "Normal": lambda size: rng.normal(size=size),
    "Log-normal": lambda size: rng.lognormal(size=size),
    "Half at a ceiling": lambda size: np.minimum(rng.normal(size=size), 0),
    "Two clusters, 50% in the upper": lambda size: rng.normal(size=size) + 10 * (rng.random(size) < 0.5),
    "Two clusters, 70% in the upper": lambda size: rng.normal(size=size) + 10 * (rng.random(size) < 0.7),
}


def rates(shape: str, runs: int, repeats: int) -> str:
    truth = iqm(SHAPES[shape](10**6))
    found = [summarise("return", scores) for scores in SHAPES[shape]((repeats, runs)).tolist()]
    covered = np.mean([each.interval[0] <= truth <= each.interval[1] for each in found])
    alarms = np.mean([compare(found[index - 1], each).verdict != "within_noise" for index, each in enumerate(found)])
    return f"{covered:.0%} / {alarms:.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    repeats = parser.parse_args().repeats
    rows = ([shape, *(rates(shape, runs, repeats) for runs in RUNS)] for shape in SHAPES)
    table(["Scores", *(f"{runs} runs" for runs in RUNS)], rows)
