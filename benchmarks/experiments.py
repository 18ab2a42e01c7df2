"""What a search costs between its trials, and what /metrics costs with many jobs."""

import argparse
import statistics
import tempfile
import timeit
from datetime import datetime
from itertools import pairwise

from fastapi.testclient import TestClient

from benchmarks.rig import server, table
from pgengine_server import store
from pgengine_server.api.app import create_app
from pgengine_server.api.services import Services
from pgengine_server.api.serving.inference import QUERY_SECONDS
from pgengine_server.settings import Settings
from pgengine_server.store import jobs

SPACE = {
    "learning_rate": {"type": "float", "low": 1e-5, "high": 1e-2, "log": True},
    "gamma": {"type": "float", "low": 0.9, "high": 1},
    "n_epochs": {"type": "int", "low": 1, "high": 10},
}


def gap_between_trials(trials: int) -> float:
    with server() as client:
        job = {"environment": "CartPole-v1", "algorithm": "ppo", "total_steps": 4096}
        experiment = client.run_experiment(job, search={"space": SPACE, "trials": trials, "pruner": "none"})
        ran = [client.job(trial["job_id"]) for trial in experiment["trials"][:trials]]
    gaps = (
        datetime.fromisoformat(b["started_at"]) - datetime.fromisoformat(a["finished_at"]) for a, b in pairwise(ran)
    )
    return statistics.median(gap.total_seconds() for gap in gaps)


def scrape(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=folder)
        store.migrate(settings)
        services = Services(settings)
        with services.db.write() as connection:
            for _ in range(count):
                jobs.add(services.db, connection, {"total_steps": 1})
        http = TestClient(create_app(services), base_url="http://localhost")
        return statistics.median(timeit.repeat(lambda: http.get("/metrics").raise_for_status(), number=1, repeat=21))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=10_000)
    given = parser.parse_args()
    observing = timeit.timeit(lambda: QUERY_SECONDS.observe(0.00015), number=10**5) / 10**5
    rows = [
        [
            f"From a trial's end to the next one's start, of {given.trials}",
            f"{gap_between_trials(given.trials) * 1e3:.0f} ms",
        ],
        [f"/metrics with {given.jobs:,} queued jobs", f"{scrape(given.jobs) * 1e3:.1f} ms"],
        ["Counting a query's latency", f"{observing * 1e6:.1f} µs"],
    ]
    table(["What", "Time"], rows)
