"""What a job and a query cost a PostgreSQL and a Redis of its own; then 200 simulated workers. See docs/scale.md."""

import argparse
import contextlib
import math
import os
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import psutil
import psycopg
import redis

from pgengine_server import store
from pgengine_server.store import jobs, leases, workers
from pgengine_server.store.reports import Progress
from tests.faults.services import Postgres, Redis
from tests.server.calls import OBSERVATION, connect, ok, train
from tests.server.harness import deployment

_COUNTS = """
SELECT coalesce(sum(calls), 0), coalesce(sum(calls) FILTER (WHERE query = 'COMMIT'), 0),
       pg_current_wal_insert_lsn() - '0/0'
FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat_statements%'
"""
_REPORTS, _REPORT_SECONDS, _CURVES, _STATE_BYTES = 10, 0.5, 12, 2**17


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def costs(site, admin, broker):
    def counts():
        messages = broker.info("commandstats").get("cmdstat_lpush", {}).get("calls", 0)
        return [*map(int, admin.execute(_COUNTS).fetchone()), messages]

    def measure(name, action, times, idle=(0, 0, 0, 0)):
        """For each time, less what the idle server does meanwhile."""
        before, began = counts(), time.monotonic()
        for _ in range(times):
            action()
        seconds = time.monotonic() - began
        each = [(b - a - rate * seconds) / times for a, b, rate in zip(before, counts(), idle, strict=True)]
        row(name, *(f"{max(0, count):,.1f}" for count in each))
        return each

    def sizes():
        tables = admin.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        query = "SELECT coalesce(sum(pg_column_size(t.*)), 0) FROM {} t"
        return sum(admin.execute(query.format(name)).fetchone()[0] for (name,) in tables)

    def act(http, policy):
        return ok(http.post(f"/v1/policies/{policy}/act", json={"observation": OBSERVATION}))

    request = {"environment": "CartPole-v1", "algorithm": "ppo", "seed": 0}
    with connect(site.serve()) as http, connect(site.api(inference="worker")) as remote:
        job = train(http, request)
        ok(http.post("/v1/deployments", json={"name": "logs", "policy": job["id"], "logging": {}}), 201)
        decisions = []
        act(http, job["id"]), act(remote, job["id"])
        row("", "Statements", "Write transactions", "Bytes of WAL", "Messages")
        row(*["---"] * 5)
        idle = measure("An idle training and inference worker, per second", lambda: time.sleep(1), 6)
        measure(f"A job of {job['steps']:,} steps, with a caller waiting", lambda: train(http, request), 5, idle)
        measure("A query answered in the API", lambda: act(http, job["id"]), 500, idle)
        measure("A query answered by a worker", lambda: act(remote, job["id"]), 100, idle)
        measure("A logged decision", lambda: decisions.append(act(http, "logs")["decision_id"]), 100, idle)
        path = "/v1/deployments/logs/rewards"
        measure("A reward", lambda: ok(http.post(path, json={"decision_id": decisions.pop(), "reward": 1})), 100, idle)
        before = sizes()
        train(http, request)
        print(f"\nSuch a job keeps {sizes() - before:,} bytes of rows.\n")


def simulate(settings, first, count, everyone):
    """Each has connections of its own, and reports as a trainer does. Gives the jobs and each report's seconds."""
    ready, done, seconds, state = threading.Barrier(count), [], [], os.urandom(_STATE_BYTES)

    def work(number):
        me = workers.Worker(f"worker_{number}", "training", "simulated", number, 0)
        with contextlib.closing(store.connect(settings)) as db:
            ready.wait()
            time.sleep(number / everyone * _REPORT_SECONDS)
            while lease := leases.claim(db, settings, me.id):
                due = time.monotonic()
                for step in range(1, _REPORTS + 1):
                    time.sleep(max(0, (due := due + _REPORT_SECONDS) - time.monotonic()))
                    points = [(f"curve/{each}", step, time.time(), math.sin(step)) for each in range(_CURVES)]
                    began = time.monotonic()
                    if step < _REPORTS:
                        lease.record(Progress(step, points=points))
                    else:
                        done.append(lease.release(Progress(step, points=points, state=[state])))
                    seconds.append(time.monotonic() - began)
                    if step % 3 == 0:
                        workers.beat(db, me)
                        leases.recover(db, settings)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(work, range(first, first + count)))
    return done, seconds


def crowd(site, admin, server, n_workers, n_jobs):
    def cpu_seconds():
        return sum(sum(each.cpu_times()[:4]) for each in [server, *server.children()])

    made = [jobs.create(site.db, {"total_steps": _REPORTS}).id for _ in range(n_jobs)]
    before, cpu, began = admin.execute(_COUNTS).fetchone(), cpu_seconds(), time.monotonic()
    half, sessions = n_workers // 2, 0
    with ProcessPoolExecutor(2) as processes:
        halves = [processes.submit(simulate, site.settings, first, half, n_workers) for first in (0, half)]
        while not all(each.done() for each in halves):
            sessions = max(sessions, admin.execute("SELECT sum(numbackends) FROM pg_stat_database").fetchone()[0])
            time.sleep(0.5)
    elapsed = time.monotonic() - began
    done, seconds = ([item for each in halves for item in each.result()[part]] for part in (0, 1))
    assert sorted(job.id for job in done if job.status == "succeeded") == sorted(made)
    time.sleep(0.5)  # for the sessions to end, and so be counted
    counts = [(b - a) / len(seconds) for a, b in zip(before, admin.execute(_COUNTS).fetchone(), strict=True)]
    centiles = statistics.quantiles(seconds, n=100)
    print(f"{n_workers} workers ended {n_jobs} jobs once each, on at most {sessions} connections.")
    print("For each report: {:.1f} statements, {:.1f} write transactions, {:,.0f} bytes of WAL.".format(*counts))
    print(f"Reports a second: {len(seconds) / elapsed:.0f}, of {n_workers / _REPORT_SECONDS:.0f} wanted.")
    print(f"A report takes {1000 * centiles[49]:.0f} ms; one in a hundred over {1000 * centiles[98]:.0f} ms.")
    print(f"PostgreSQL's CPU for each report: {1000 * (cpu_seconds() - cpu) / len(seconds):.2f} ms.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=200)
    n_workers = parser.parse_args().workers
    options = {"shared_preload_libraries": "pg_stat_statements", "max_connections": n_workers + 50}
    with (
        Postgres(**options, fsync="on", wal_writer_delay="200ms") as database,
        Redis() as broker,
        psycopg.connect(database.url, autocommit=True) as admin,
        tempfile.TemporaryDirectory() as folder,
        deployment("embedded", Path(folder), database_url=database.url, broker_url=broker.url) as site,
    ):
        admin.execute("CREATE EXTENSION pg_stat_statements")
        store.migrate(site.settings)
        costs(site, admin, redis.Redis.from_url(broker.url))
        while site.processes:
            site.processes.pop().stop()
        crowd(site, admin, psutil.Process(database.process.pid), n_workers, n_workers)


if __name__ == "__main__":
    main()
