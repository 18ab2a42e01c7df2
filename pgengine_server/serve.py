"""`pgengine serve`: the API, a training worker and an inference worker, kept running until Ctrl-C."""

import contextlib
import fcntl
import hashlib
import http.client
import importlib.metadata
import logging
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import psutil

import pgengine
from pgengine_server import children, logs, store
from pgengine_server.api import check_exposure
from pgengine_server.settings import Settings, StartupError
from pgengine_server.store import wakeups, workers
from pgengine_server.store.database import make_data_dir

log = logging.getLogger(__name__)

_STOP_SECONDS = 50
_LONGEST_BACKOFF_SECONDS = 30


class Child:
    """A part of the server, in a process of its own."""

    def __init__(self, settings: Settings, part: str, *args: object) -> None:
        self.part, self._args, self._env = part, args, settings.as_environment()
        self._backoff, self._lease_seconds = 0.0, settings.lease_seconds
        self._start()

    def _start(self) -> None:
        self.process = children.start("pgengine_server.part", self.part, *self._args, env=self._env, trusted=True)
        self._started = self._awake = time.monotonic()
        self._restart_at: float | None = None

    def keep_running(self) -> None:
        now = time.monotonic()
        if self._restart_at is not None:
            if now >= self._restart_at:
                self._start()
        elif self.process.poll() is not None:
            children.kill(self.process)
            if now - self._started > _LONGEST_BACKOFF_SECONDS:
                self._backoff = 0
            log.warning("The %s process %s; starting it again.", self.part, children.fate(self.process.returncode))
            self._restart_at = now + self._backoff
            self._backoff = min(2 * self._backoff + 0.5, _LONGEST_BACKOFF_SECONDS)
        elif psutil.Process(self.process.pid).status() != psutil.STATUS_STOPPED:
            self._awake = now
        elif now - self._awake > self._lease_seconds:  # it may hold SQLite's one write lock
            _say(f"The {self.part} process has been frozen for {self._lease_seconds:g} seconds.")
            children.kill(self.process)


def run(settings: Settings, host: str = "127.0.0.1", port: int = 8000, workers: int = 1) -> None:
    """Serve until SIGINT or SIGTERM. `workers` jobs train at a time; port 0 is any free one."""
    check_exposure(settings, host)
    logs.configure(settings, "serve")
    wakeups.celery_app(settings)  # refuses a bad broker URL
    with sole_server(settings), _stop_requests() as stop, contextlib.ExitStack() as stack:
        address, port = _free_address(host, port)
        store.migrate(settings)
        _compile_kernels(settings, stop)
        if stop.is_set():
            return
        parts: list[Child] = []
        stack.callback(_stop, parts)
        for part in (("api", host, port), ("training", workers), ("inference", 4)):
            parts.append(Child(settings, *part))
        if _await_health(settings, parts, address, port, stop):
            print(f"pgengine is ready at http://{f'[{address}]' if ':' in address else address}:{port}", flush=True)
        while not stop.wait(0.25):
            for child in parts:
                child.keep_running()
        _say("Saving running jobs and stopping. Press Ctrl-C again to stop at once.")


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def sole_server(settings: Settings) -> Iterator[None]:
    if settings.database_url and settings.broker_url:
        yield
        return
    with (make_data_dir(settings) / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(
                f"another `pgengine serve` is using {settings.data_dir}: stop it, or give this one another --data-dir"
            ) from None
        yield


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    stop = threading.Event()

    def request(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C ends this process, and so its children
        threading.Thread(target=stop.set).start()  # the interrupted code may hold the event's lock

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _free_address(host: str, port: int) -> tuple[str, int]:
    """The address and port at which this machine will reach the API."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            address, port = probe.getsockname()[:2]
    except OSError as error:
        raise StartupError(f"cannot listen on {host} port {port}: {error}. Choose another --host or --port") from None
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address), port


def _compile_kernels(settings: Settings, stop: threading.Event) -> None:
    """Compile in one process what every child would otherwise compile side by side."""
    # Loading the kernels to see whether they are compiled would add a second to every start, so leave a mark.
    sources = [(path, path.stat().st_mtime) for path in sorted(Path(pgengine.__file__).parent.glob("kernels/*.py"))]
    install = hashlib.sha256(repr([sources, sys.version, importlib.metadata.version("numba")]).encode()).hexdigest()
    mark = platformdirs.user_cache_path("pgengine") / "kernels" / f"{install[:16]}.compiled"
    if mark.exists():
        return
    _say("Compiling the kernels for this machine. This happens once, and takes about a minute.")
    compiler = Child(settings, "kernels").process
    while compiler.poll() is None and not stop.wait(0.05):
        pass
    children.kill(compiler)
    if compiler.returncode == 0:
        mark.touch()
    elif not stop.is_set():
        raise StartupError(f"the compiler {children.fate(compiler.returncode)}")


def _await_health(settings: Settings, parts: list[Child], address: str, port: int, stop: threading.Event) -> bool:
    """Wait until the API answers and both workers are listening to the broker."""
    with contextlib.closing(store.connect(settings)) as db:
        while not stop.wait(0.05):
            for child in parts:
                if child.process.poll() is not None:
                    raise StartupError(f"the {child.part} process {children.fate(child.process.returncode)}")
            if _answers(address, port):
                pids = {worker.pid for worker in workers.alive(db) if worker.host == socket.gethostname()}
                if all(child.process.pid in pids for child in parts if child.part != "api"):
                    return True
    return False


def _answers(address: str, port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(address, port, timeout=2)) as connection:
        try:
            connection.request("GET", "/health", headers={"Host": "localhost"})
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False


def _stop(parts: list[Child]) -> None:
    for child in parts:
        child.process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for child in parts:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(max(0, deadline - time.monotonic()))
        children.kill(child.process)
