"""Jobs and other writes, while processes, the database and the broker fail; then an audit of what is left.

The seed sets the order of the faults and what is written. Each fault waits until it can land on a job in mid-run.
"""

import contextlib
import itertools
import json
import random
import re
import signal
import socket
import sqlite3
import sys
import time
from collections import Counter
from pathlib import Path

import kombu
import psutil
import sqlalchemy as sa

from pgengine_server.store import curves, events, jobs, tables, wakeups, workers
from tests.faults.customer import Customer
from tests.faults.services import Postgres, RabbitMQ, Redis
from tests.server.harness import deployment, free_port, running, wait_for
from tests.server.runs import MODULES, outcome, spec, undisturbed

FAULTS = ("kill_worker", "kill_api", "freeze_worker", "restart_database", "wipe_broker", "double_messages")
_LEASE_SECONDS = 2
_SETTINGS = {"lease_seconds": _LEASE_SECONDS, "checkpoint_seconds": 0.7, "turn_seconds": 0.7}
_SKEWED = """
import datetime, runpy, sys, time_machine
time_machine.travel(datetime.timedelta(hours=int(sys.argv.pop(1)))).start()
runpy.run_module("pgengine_server", run_name="__main__")
"""
_JOBS = tables.core.jobs


def weather(setup, folder, *, seed, n_jobs, n_apis, n_workers, faults):
    """Counts of what happened. AssertionError if a promise was broken."""
    with contextlib.ExitStack() as stack:
        if setup == "embedded":
            site = stack.enter_context(deployment("embedded", folder, **_SETTINGS))
            storm = _Embedded(site, seed)
        else:
            database = stack.enter_context(Postgres())
            broker = stack.enter_context({"redis": Redis, "rabbitmq": RabbitMQ}[setup]())
            urls = {"database_url": database.url, "broker_url": broker.url}
            site = stack.enter_context(deployment("embedded", folder, **_SETTINGS, **urls))
            storm = _Scaled(site, seed, database, broker)
        storm.start(n_apis, n_workers)
        customer = stack.enter_context(contextlib.closing(Customer(storm.urls, seed)))
        customer.begin()
        order = storm.random.sample(faults, len(faults)) + ["stop_worker"] * (n_workers > 1)
        for position, fault in enumerate(order, 1):
            storm.busy_worker()
            customer.wanted = n_jobs * position // len(order)
            print(f"{time.strftime('%T')} {fault}")
            getattr(storm, fault)()
            storm.counts[fault] += 1
        customer.finish()
        print(f"{time.strftime('%T')} audit")
        storm.audit(customer)
        customer.check()
        written = {name: len(getattr(customer, name)) for name in ("cancels", "datasets", "rewards", "promotions")}
        return {**storm.counts, **written, "retried requests": customer.retries}


class _Storm:
    def __init__(self, site, seed):
        self.site, self.random, self.counts = site, random.Random(seed), Counter()
        self.urls, self.ports, self.long_jobs = [], [], []
        self.launches = {}
        """For each process that has to be started again when it dies, its arguments and settings."""

    def launch(self, *arguments, **settings):
        process = self.site.run([sys.executable, "-P", *map(str, arguments)], self.site.environment(**settings))
        self.launches[process.pid] = process, arguments, settings

    def launch_server(self, command, **settings):
        self.ports.append(port := free_port())
        self.urls.append(f"http://127.0.0.1:{port}")
        self.launch("-m", "pgengine_server", command, "--port", port, **settings)

    def launch_workers(self, skews):
        for hours in skews:
            self.launch(*("-c", _SKEWED, hours) if hours else ("-m", "pgengine_server"), "worker", **MODULES)

    def await_all(self, n_workers):
        self.n_workers = n_workers
        wait_for(lambda: time.sleep(0.2) or (len(self.trainers()) >= n_workers and self.listening()), 280)

    def listening(self):
        with contextlib.suppress(ConnectionError):
            return all(socket.create_connection(("127.0.0.1", port)).close() is None for port in self.ports)

    def family(self):
        """Every process that this storm has started, and theirs. It signals no other."""
        started = [psutil.Process(pid) for pid, (process, *_) in self.launches.items() if process.poll() is None]
        return {each.pid: each for root in started for each in [root, *root.children(recursive=True)]}

    def trainers(self):
        return {worker.id: worker.pid for worker in workers.alive(self.site.db, "training")}

    def row(self, job_id):
        with self.site.db.read() as connection:
            return jobs.find(connection, job_id)

    def busy_worker(self, among=None):
        """A worker, with the job that it runs, once that has a saved state and steps since."""

        def look():
            time.sleep(0.1)
            with self.site.db.read() as connection:
                rows = connection.execute(_JOBS.select().where(_JOBS.c.id.in_(self.long_jobs))).all()
            for _ in range(self.n_workers - sum(row.status not in jobs.ENDED for row in rows)):
                long = spec("Leisurely-v0", 1024, seed=len(self.long_jobs) % 3, eval_freq=256, log_freq=64)
                self.long_jobs.append(jobs.create(self.site.db, long.model_dump(mode="json")).id)
                self.site.wakeups.training()
            pids = {id_: pid for id_, pid in self.trainers().items() if among is None or pid in among}
            rows = [row for row in rows if row.worker_id in pids and 0 < row.state_step < row.steps < 768]
            return [(each, row) for row in rows if (each := self.family().get(pids[row.worker_id]))]

        return self.random.choice(wait_for(look))

    def caught(self, among=None, writing=None):
        """A worker that is frozen with a job in hand; `writing` says whether in the middle of a write."""
        while True:
            worker, row = self.busy_worker(among)
            self.freeze(worker, writing)
            if self.row(row.id).token == row.token and self.row(row.id).status == "running":
                return worker, row
            worker.resume()

    def freeze(self, worker, writing):
        worker.suspend()
        wait_for(lambda: worker.status() == psutil.STATUS_STOPPED)

    def kill(self, process):
        descendants = process.children(recursive=True)
        process.kill()
        wait_for(lambda: not any(map(running, [process, *descendants])))
        if process.pid in self.launches:
            _, arguments, settings = self.launches.pop(process.pid)
            self.launch(*arguments, **settings)

    def await_progress(self, row):
        """Until the job has gone on in another turn."""
        self.await_job(row.id, lambda now: now.token > row.token and now.steps > row.steps)

    def await_job(self, job_id, until=lambda row: False):
        """Or until it has ended. Looking is not free, and the workers need the cores."""
        wait_for(lambda: (row := self.row(job_id)).status in jobs.ENDED or until(row) or time.sleep(0.2))

    def kill_worker(self):
        worker, row = self.caught()
        self.kill(worker)
        self.await_progress(row)

    def kill_api(self):
        wait_for(self.listening)
        self.kill(self.random.choice([each for each in self.family().values() if "api" in each.cmdline()]))

    def freeze_worker(self):
        worker, row = self.caught(among=self.launches, writing=False)
        self.await_progress(row)
        worker.resume()
        wait_for(lambda: f"{row.id} was cancelled, deleted or given" in self.launches[worker.pid][0].output)

    def double_messages(self):
        """One more wake-up for every job there has been."""
        with self.site.db.read() as connection:
            count = connection.scalar(sa.select(sa.func.count()).select_from(_JOBS))
        for _ in range(count):
            wait_for(self.site.wakeups.training)

    def stop_worker(self):
        self.await_all(self.n_workers)
        worker, _ = self.caught(among=self.launches)
        process, trainers = self.launches.pop(worker.pid)[0], worker.children()
        worker.terminate()
        worker.resume()
        assert process.wait(60) == 0
        assert not any(map(running, trainers))

    def audit(self, customer):
        site, references = self.site, {}
        for job_id in (accepted := [*customer.jobs, *self.long_jobs]):
            self.await_job(job_id)
            job = site.job(job_id)
            assert job.status == ("cancelled" if job_id in customer.cancels else "succeeded"), job
            log = events.after(site.db, job_id, limit=10**6)
            assert [event.number for event in log] == list(range(1, job.last_event + 1))
            assert [event for event in log if event.data.get("status") in jobs.ENDED] == log[-1:]
            for event, after in itertools.pairwise(log):
                assert event.data.get("status_reason") != "its worker was shut down" or after.type != "rewind"
            if (key := (json.dumps(job.spec), job.steps)) not in references:
                references[key] = undisturbed(job)
            if job.status == "succeeded":
                assert (job.reproducible, job.steps) == (True, job.total_steps)
                assert outcome(site, job_id) == references[key], job_id
            else:
                points = [(each.name, each.step, each.value) for each in curves.read(site.db, job_id)]
                assert sorted(each for each in points if not each[0].startswith("time/")) == references[key]["curves"]
            self.counts.update(jobs=1, rewinds=sum(event.type == "rewind" for event in log))
        with site.db.read() as connection:
            assert sorted(connection.scalars(sa.select(_JOBS.c.id))) == sorted(accepted)
        for process, *_ in self.launches.values():
            assert process.poll() is None, process.output


class _Scaled(_Storm):
    def __init__(self, site, seed, database, broker):
        super().__init__(site, seed)
        self.database, self.broker = database, broker

    def start(self, n_apis, n_workers):
        assert self.site.db  # which migrates
        for _ in range(n_apis):
            self.launch_server("api")
        self.launch_workers([-3, 3, 0][:n_workers])
        self.await_all(n_workers)

    def restart_database(self):
        with self.database.down():
            time.sleep(1.2 * _LEASE_SECONDS)

    def wipe_broker(self):
        self.broker.wipe()

    def delete_queue(self):
        """A cheaper wipe of RabbitMQ, which takes seconds to start."""
        with kombu.Connection(self.broker.url) as connection:
            connection.default_channel.queue_delete(wakeups.queue_name(self.site.settings, "training"))


class _Embedded(_Storm):
    """`pgengine serve`, and further APIs and workers on its data directory."""

    def start(self, n_apis, n_workers):
        assert self.site.db
        self.launch_server("serve", **MODULES)
        for _ in range(n_apis - 1):
            self.launch_server("api")
        self.launch_workers([0] * (n_workers - 1))
        self.await_all(n_workers)

    def sqlite(self, name):
        return contextlib.closing(sqlite3.connect(self.site.settings.data_dir / name, timeout=2, isolation_level=None))

    def freeze(self, worker, writing):
        def holds_the_lock():
            return re.search(rf"WRITE {worker.pid} \S+:{index.st_ino} 120 ", Path("/proc/locks").read_text())

        index = (self.site.settings.data_dir / "pgengine.db-shm").stat()  # whose byte 120 is the write lock
        if writing is False:
            with self.site.db.write(), self.sqlite("broker.db") as broker:
                broker.execute("BEGIN IMMEDIATE")
                super().freeze(worker, writing)
            return
        while True:
            while writing and not holds_the_lock():
                time.sleep(0.001)
            super().freeze(worker, writing)
            if not writing or holds_the_lock():
                return
            worker.resume()

    def freeze_writer(self):
        """It holds the lock of all of SQLite, and is never woken."""
        worker, row = self.caught(among=self.family().keys() - self.launches.keys(), writing=True)
        wait_for(lambda: not running(worker))
        self.await_progress(row)

    def restart_database(self):
        """SQLite lives in the processes, so they all die at once."""
        for process in (family := self.family()).values():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
        for pid in list(self.launches):
            for process in family[pid].children(recursive=True):
                process.send_signal(signal.SIGKILL)
        for pid in list(self.launches):
            self.kill(family[pid])

    def wipe_broker(self):
        with self.sqlite("broker.db") as broker:
            broker.execute("DELETE FROM messages")
