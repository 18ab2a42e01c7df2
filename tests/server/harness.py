"""Real servers for tests, each with a database and queues of its own.

with deployment("redis", tmp_path, inference="worker") as site:
    url = site.serve().url          # or site.api(), site.worker("inference"), site.start("migrate")
"""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import httpx
import kombu
import psutil
import psycopg
import pytest
import redis
import sqlalchemy as sa

from pgengine_server import store
from pgengine_server.settings import Settings
from pgengine_server.store import jobs, wakeups, workers

SETUPS = ("embedded", "redis", "rabbitmq")
ROOT = Path(__file__).parents[2]


def wait_for(condition, seconds=120):
    """The first true value of `condition()`. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def together(function, times=8):
    with ThreadPoolExecutor(times) as pool:
        return list(pool.map(lambda _: function(), range(times)))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process(subprocess.Popen):
    """One `pgengine` command. `url` is set on those that serve HTTP."""

    url = None

    def __init__(self, arguments, log, **options):
        self.log = log
        with log.open("wb") as file:
            super().__init__(arguments, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def wait_until(self, condition):
        wait_for(lambda: self.poll() is not None or condition(), 280)  # a first start compiles the kernels
        assert self.poll() is None, self.output
        return self

    def stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        return self.wait(60)


class Deployment:
    def __init__(self, settings, folder):
        self.settings, self.folder, self.processes = settings, folder, []

    def environment(self, **overrides):
        """For a process of this deployment. It can import the `tests` package, for `env_modules`."""
        settings = Settings(**dict(self.settings) | overrides)
        return os.environ | settings.as_environment() | {"PYTHONPATH": str(ROOT)}

    def run(self, arguments, env):
        log = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(Process(arguments, log, env=env, cwd=self.folder))
        return self.processes[-1]

    def start(self, *arguments, **overrides):
        """Start `pgengine ARGUMENTS`, with any settings overridden."""
        command = [sys.executable, "-P", "-m", "pgengine_server", *map(str, arguments)]
        return self.run(command, self.environment(**overrides))

    def serve(self, workers=1, **overrides):
        process = self.start("serve", "--port", 0, "--workers", workers, **overrides)
        process.wait_until(lambda: "ready at " in process.output)
        process.url = process.output.partition("ready at ")[2].split()[0]
        return process

    def api(self, **overrides):
        store.migrate(self.settings)
        port = free_port()
        process = self.start("api", "--port", port, **overrides)
        process.url = f"http://127.0.0.1:{port}"
        return process.wait_until(lambda: healthy(process.url))

    def worker(self, queue="training", concurrency=1, **overrides):
        db = self.db
        process = self.start("worker", "--queue", queue, "--concurrency", concurrency, **overrides)
        return process.wait_until(lambda: process.pid in [worker.pid for worker in workers.alive(db)])

    @cached_property
    def db(self):
        store.migrate(self.settings)
        return store.connect(self.settings)

    @cached_property
    def wakeups(self):
        return wakeups.Wakeups(self.settings)

    def submit(self, spec):
        """Queue a TrainSpec without the API. Returns the job's id."""
        job = jobs.create(self.db, spec.model_dump(mode="json"))
        assert self.wakeups.training()
        return job.id

    def job(self, job_id, until=lambda job: True):
        return wait_for(lambda: until(job := jobs.get(self.db, job_id)) and job)

    def finished(self, job_id):
        return self.job(job_id, lambda job: job.ended)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
            print(f"--- {' '.join(process.args[-5:])}\n{process.output[-5000:]}")  # pytest shows it on failure
        for name in ("db", "wakeups"):
            if name in vars(self):
                getattr(self, name).close()


def healthy(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).status_code == 200


@contextlib.contextmanager
def deployment(setup, folder, **settings):
    """`setup` is one of SETUPS, or "postgres" for that database with no outside broker. `settings` are Settings."""
    name = f"pgengine_test_{secrets.token_hex(6)}"
    with contextlib.ExitStack() as stack:
        urls = {"database_url": None, "broker_url": None}
        if setup != "embedded":
            urls["database_url"] = stack.enter_context(_scratch_database(name))
        if setup in ("redis", "rabbitmq"):
            urls["broker_url"] = stack.enter_context((_scratch_keys if setup == "redis" else _scratch_queues)(name))
        chosen = Settings(**{"data_dir": folder / "data", "broker_prefix": name, "api_key": None} | urls | settings)
        yield stack.enter_context(contextlib.closing(Deployment(chosen, folder)))


def _service(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


@contextlib.contextmanager
def _scratch_database(name):
    url = _service("PGENGINE_TEST_POSTGRES_URL")
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield sa.make_url(url).set(database=name).render_as_string(hide_password=False)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextlib.contextmanager
def _scratch_keys(prefix):
    url = _service("PGENGINE_TEST_REDIS_URL")
    try:
        yield url
    finally:
        with redis.Redis.from_url(url) as client:
            for key in client.scan_iter(f"{prefix}:*"):
                client.delete(key)


@contextlib.contextmanager
def _scratch_queues(prefix):
    url = _service("PGENGINE_TEST_AMQP_URL")
    try:
        yield url
    finally:
        with kombu.Connection(url) as connection:
            for queue in wakeups.TASKS:
                connection.default_channel.queue_delete(f"{prefix}.{queue}")
                connection.default_channel.exchange_delete(f"{prefix}.{queue}")
