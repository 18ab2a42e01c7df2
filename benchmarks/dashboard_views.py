"""How long each view of the page takes to draw, with 10,000 jobs and a curve of a million points.

python -m benchmarks.dashboard_views [--scale 1] [--rounds 3]

A view has been drawn once it has its data and every plot in sight shows its lines. It is timed in a browser with an
empty cache, on a reload, and when reached by a link in a tab that has plotted before. Needs `chromium` on the PATH.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks import rig
from benchmarks.dashboard_calls import fill
from pgengine_client import Client
from pgengine_server import store
from pgengine_server.settings import Settings

# Gives the milliseconds from the page's start, or from following the link, to the frame after the view is whole.
_DRAWN = """async (link) => {
  const frame = () => new Promise(requestAnimationFrame);
  const began = link ? performance.now() : 0;
  if (link) {
    document.querySelector("main > div").removeAttribute("aria-busy");
    location.hash = link;
  }
  const blank = (plot) => plot.getBoundingClientRect().top < innerHeight && !plot.querySelector(".trace");
  const plots = () => [...document.querySelectorAll(".plot")];
  while (!document.querySelector("main > [aria-busy=false]") || plots().some(blank)) await frame();
  await frame();
  if (!document.querySelector("main h1")) throw new Error(document.querySelector("main").textContent);
  return performance.now() - began;
}"""


def visit(page: Page, address: str) -> float:
    page.goto("about:blank")
    page.goto(address, wait_until="commit")
    return float(page.evaluate(_DRAWN))


def milliseconds(browser: Browser, url: str, place: str, plotted: str) -> list[float]:
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        first, again = visit(page, f"{url}/#/{place}"), visit(page, f"{url}/#/{place}")
        visit(page, f"{url}/#/{plotted}")
        return [first, again, page.evaluate(_DRAWN, f"#/{place}")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a multiple of the size")
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings, n_points = Settings(data_dir=Path(folder)), round(1_000_000 * arguments.scale)
        store.migrate(settings)
        with closing(store.connect(settings)) as db:
            long = fill(db, round(10_000 * arguments.scale), n_points)
        command = sys.executable, "-m", "pgengine_server", "serve", "--workers", "1", "--data-dir", folder, "--port"
        with rig.listening(*command) as url, Client(url) as client, sync_playwright() as playwright:
            short = client.train("CartPole-v1", "ppo")["id"]
            client.environments()  # the server tries each once after it starts
            places = {
                "Jobs": "jobs",
                "Jobs, searched and sorted": "jobs?q=sweep+ppo&sort=score",
                "The job with the long curve": f"jobs/{long}",
                "A tenth of that curve": f"jobs/{long}?from={n_points * 3 // 10}&to={n_points * 4 // 10}",
                "A PPO job, with six plots in sight": f"jobs/{short}",
                "The two compared": f"compare?job={long}&job={short}",
                "New job": "new",
                "A policy": f"policies/{short}",
            }
            os.sched_setaffinity(0, {rig.DRIVER_CORE, rig.MEASURED_CORE})  # a browser is several processes
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])

            def row(name: str) -> list[str]:
                plotted = f"jobs/{short}?x=time"
                rounds = [milliseconds(browser, url, places[name], plotted) for _ in range(arguments.rounds)]
                return [name, *(f"{statistics.median(times):.0f}" for times in zip(*rounds, strict=True))]

            rig.table(["View", "Empty cache (ms)", "Reload (ms)", "By a link (ms)"], map(row, places))


if __name__ == "__main__":
    main()
