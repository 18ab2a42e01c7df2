"""Tokens per second and peak memory beside TRL: distilgpt2 in float32, 8 prompts × 4 texts of 32 tokens, with a KL."""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers", default=".venv-peers/bin/python", help="the Python that has TRL installed")
parser.add_argument("--rounds", type=int, default=2, help="interleaved rounds; the median is reported")
parser.add_argument("--threads", type=int, default=os.cpu_count())
options, passed_on = parser.parse_known_args()  # the rest are those of peers/text.py
# TRL's GRPO is its quicker one here: its RLOO makes another pass for the old log-probabilities.
RUNS = {
    "pgengine grpo": [sys.executable, "pgengine", "grpo"],
    "TRL GRPO, one pass": [options.peers, "trl", "grpo"],
    "TRL GRPO, four passes": [options.peers, "trl", "grpo", "--accumulate", "4"],
}

figures = {name: [] for name in RUNS}
for _ in range(options.rounds):
    for name, (python, *arguments) in RUNS.items():
        command = [python, Path(__file__).parent / "peers" / "text.py", *arguments, "--threads", str(options.threads)]
        done = subprocess.run([*command, *passed_on], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        figures[name].append([float(each) for each in done.stdout.split()[-3:]])
print("| | Tokens per second | Per CPU second | Peak memory, MiB |\n| --- | --- | --- | --- |")
for name, rounds in figures.items():
    print(f"| {name} |", *(f"{statistics.median(column):,.0f} |" for column in zip(*rounds, strict=True)))
