"""Runs the benchmarks one after another, and writes their tables and plot into docs/benchmarks.md."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from llvmlite.binding import get_host_cpu_name
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
# The page says what to run: each command's output goes between a comment that holds it and an end mark.
BLOCK = re.compile(r"(<!-- benchmarks\.(.*?) -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def run(command: str, peers: str) -> str:
    name, *arguments = (peers if word == "PEERS" else word for word in command.split())
    with subprocess.Popen(
        [sys.executable, "-m", f"benchmarks.{name}", *arguments], stdout=subprocess.PIPE, text=True
    ) as child:
        lines = [print(line, end="", flush=True) or line for line in child.stdout or ()]
    if child.returncode:
        sys.exit(f"benchmarks.{name} failed")
    return "".join(lines).strip()


def plot(page: str) -> None:
    rows = re.findall(r"^\| (\S+) \|.*\| ([\d.]+)x \(([\d.]+) to ([\d.]+)\) \|", page, re.MULTILINE)[::-1]
    names, (ratios, lowest, highest) = (
        [row[0] for row in rows],
        zip(*(map(float, row[1:]) for row in rows), strict=True),
    )
    figure = Figure(figsize=(8, 0.28 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    axes.hlines(names, lowest, highest, color="tab:blue")
    axes.plot(ratios, names, "o")
    axes.axvline(1, color="black")
    axes.axvline(2, color="black", linestyle=":")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set(xscale="log", xlabel="Steps a second over the fastest peer's: the median of the rounds, and their range")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.grid(axis="y", alpha=0.3)
    figure.savefig(PAGE.with_name("speed.svg"), metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="such as training or serving; all by default")
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="the Python that has the peers installed")
    options = parser.parse_args()
    for opening, command, _, closing in BLOCK.findall(PAGE.read_text()):
        if not options.only or command.split()[0] in options.only:
            output, page = f"{run(command, options.peers)}\n\nCPU: {get_host_cpu_name()}.", PAGE.read_text()
            start = page.index(opening) + len(opening)
            PAGE.write_text(f"{page[:start]}{output}\n\n{page[page.index(closing, start) :]}")
            if command.startswith("training"):
                plot(output)


if __name__ == "__main__":
    main()
