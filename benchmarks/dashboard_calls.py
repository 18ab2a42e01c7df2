"""How long a dashboard's calls take with 10,000 jobs and a curve of a million points, and with ten times as much.

python -m benchmarks.dashboard_calls [--scale 1 10] [--database-url URL]

The URL is of an empty PostgreSQL database, which is left filled; by default SQLite in a temporary folder.
"""

import argparse
import math
import random
import secrets
import statistics
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx

from pgengine.library import make_spec
from pgengine_server import store
from pgengine_server.settings import Settings
from pgengine_server.store import Database, curves, jobs
from pgengine_server.store.tables import core

CURVE, SPIKE = "rollout/ep_rew_mean", 10_000.0
_AT_ONCE, _WITH_CURVES = 10_000, 300


def fill(db: Database, n_jobs: int = 10_000, n_points: int = 1_000_000) -> str:
    """Add ended jobs with made-up results, the newest 300 with short curves. Gives the id of one more with a long one.

    That curve has one SPIKE, a third of the way along.
    """
    rng, start = random.Random(0), datetime.now(UTC) - timedelta(days=1)
    specs = [make_spec("CartPole-v1", name, seed=0).model_dump(mode="json") for name in ("ppo", "a2c", "trpo")]

    def row(number: int) -> dict[str, Any]:
        spec, score, when = rng.choice(specs), rng.uniform(10, 500), start + timedelta(seconds=number / 10)
        return {
            "id": f"job_{secrets.token_hex(12)}",
            "kind": "train",
            "name": f"{rng.choice(['sweep', 'baseline', 'wide', 'deep'])} {number}",
            "environment": "CartPole-v1",
            "algorithm": spec["algorithm"],
            "spec": spec,
            "status": rng.choice(["succeeded"] * 9 + ["cancelled"]),
            "evaluation": {"metric": "return", "score": score, "episodes": 20, "deterministic": True},
            **dict.fromkeys(("steps", "total_steps"), spec["total_steps"]),
            **dict.fromkeys(("created_at", "started_at", "finished_at"), when),
        }

    def draw(job_id: str, length: int) -> None:
        for first in range(0, length, _AT_ONCE):
            steps = range(first, min(first + _AT_ONCE, length))
            values = {n: 500 * (1 - math.exp(-4 * n / length)) + rng.gauss(0, 10) for n in steps}
            if length == n_points and length // 3 in steps:
                values[length // 3] = SPIKE
            with db.write(durable=False) as connection:
                points = [(CURVE, n, start.timestamp() + n / 100, value) for n, value in values.items()]
                curves.add(db, connection, jobs.find(connection, job_id).number, steps[-1], points)

    ids = []
    for first in range(0, n_jobs + 1, 1000):
        rows = [row(number) for number in range(first, min(first + 1000, n_jobs + 1))]
        ids += [each["id"] for each in rows]
        with db.write(durable=False) as connection:
            connection.execute(core.jobs.insert(), rows)
    for job_id in ids[-_WITH_CURVES - 1 : -1]:
        draw(job_id, 100)
    draw(ids[-1], n_points)
    return ids[-1]


def calls(job_id: str, n_points: int) -> dict[str, str]:
    page, curve = "/v1/jobs?counts=true&sparklines=true", f"/v1/jobs/{job_id}/curves"
    return {
        "100 jobs with counts and sparklines": page,
        "the same, searched": f"{page}&q=sweep+ppo",
        "the same, searched in vain": f"{page}&q=élan",
        "the same, by name": f"{page}&sort=name&order=asc",
        "the same, by score": f"{page}&sort=score",
        "the curve in 1,000 points": f"{curve}?max_points=1000",
        "the curve in 2,000 points": f"{curve}?max_points=2000",
        "a tenth of it in 1,000 points": f"{curve}?max_points=1000&min_step={n_points * 3 // 10}"
        f"&max_step={n_points * 4 // 10}",
        "findings": f"/v1/jobs/{job_id}/findings",
    }


def milliseconds(http: httpx.Client, path: str) -> float:
    times = []
    for _ in range(11):
        began = time.perf_counter()
        response = http.get(path).raise_for_status()
        times.append(1000 * (time.perf_counter() - began))
    assert "/curves" not in path or SPIKE in [point["value"] for point in response.json()["data"]]
    return statistics.median(times)


def main() -> None:
    from benchmarks import rig  # pins this process to a core, which those who only want `fill` do not

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, nargs="+", default=[1, 10], help="rising multiples of the size")
    parser.add_argument("--database-url")
    arguments, columns, n_jobs = parser.parse_args(), {}, 0
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=Path(folder), database_url=arguments.database_url)
        store.migrate(settings)
        for scale in arguments.scale:
            more, n_points = round(10_000 * scale) - n_jobs, round(1_000_000 * scale)
            n_jobs += more
            with closing(store.connect(settings)) as db:
                job_id = fill(db, more, n_points)
            command = sys.executable, "-m", "pgengine_server", "api", "--port"
            with rig.listening(*command, **settings.as_environment()) as url, httpx.Client(base_url=url) as http:
                times = {name: milliseconds(http, path) for name, path in calls(job_id, n_points).items()}
            columns[f"{n_jobs:,} jobs, {n_points:,} points (ms)"] = times
    rig.table(["Call", *columns], ([name, *(f"{each[name]:.0f}" for each in columns.values())] for name in times))


if __name__ == "__main__":
    main()
