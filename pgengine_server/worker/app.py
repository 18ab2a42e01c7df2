"""A worker process: Celery, and beside it a thread that reports in and sweeps."""

import gc
import logging
import os
import secrets
import socket
import threading
import warnings
from contextlib import closing, suppress
from typing import Protocol

import psutil
from celery import signals
from celery.exceptions import SecurityWarning

from pgengine_server import logs, store
from pgengine_server.settings import Settings
from pgengine_server.store import Database, leases, wakeups, workers
from pgengine_server.store.workers import Queue, Worker

log = logging.getLogger(__name__)


class Role(Protocol):
    def task(self, *args: str) -> None:
        """Act on one wake-up."""

    def sweep(self) -> None:
        """Look for work that was dropped."""

    def close(self) -> None: ...


def work(settings: Settings, queue: Queue, concurrency: int, lazy: bool) -> None:
    logs.configure(settings, queue)
    warnings.simplefilter("ignore", SecurityWarning)  # as root, Celery advises an option that we do not have
    app = wakeups.celery_app(settings)
    db = store.connect(settings)
    me = Worker(f"worker_{secrets.token_hex(8)}", queue, socket.gethostname(), os.getpid(), _started(os.getpid()))
    stopping = threading.Event()
    role: Role
    if queue == "training":
        from pgengine_server.worker.training import Training  # each role has imports that the other does without

        role = Training(db, settings, me.id, concurrency, stopping)
    else:
        from pgengine_server.worker.inference import Inference

        role = Inference(db, settings, lazy=lazy)

    @app.task(name=wakeups.TASKS[queue], shared=False)
    def task(*args: str) -> None:
        role.task(*args)

    app.conf.update(
        # With early acknowledgement, a busy worker holds the next wake-up while another idles.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        task_default_queue=wakeups.queue_name(settings, queue),
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    keeper = threading.Thread(target=_keep, args=(db, settings, me, role, stopping), daemon=True)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # a receiver stops Celery from taking over logging
    signals.worker_ready.connect(lambda **_: keeper.start(), weak=False)
    signals.worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    options = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True, "redirect_stdouts": False}
    with closing(db), closing(role):
        worker = app.Worker(hostname=me.id, pool="threads", concurrency=concurrency, quiet=True, **options)
        gc.freeze()
        worker.start()
        stopping.set()
        if keeper.is_alive():
            keeper.join()
    if worker.exitcode:
        raise SystemExit(worker.exitcode)


def _keep(db: Database, settings: Settings, me: Worker, role: Role, stopping: threading.Event) -> None:
    buried = False
    while not stopping.is_set():
        try:
            workers.beat(db, me)  # first, or a query that waits for a dead worker could find none at all
            buried = buried or _bury_predecessors(db, settings, me)
            role.sweep()
        except store.Unavailable as error:
            log.warning("%s", error)
        except Exception:
            log.exception("the sweep failed")
        stopping.wait(workers.BEAT_SECONDS)
    with suppress(store.Unavailable):
        workers.forget(db, me.id)


def _bury_predecessors(db: Database, settings: Settings, me: Worker) -> bool:
    """Free the jobs of this machine's dead workers, so that a restart need not wait for their leases to expire."""
    for worker in workers.on_host(db, me.host):
        # The start time is derived from the boot time, which moves a little when the clock is set.
        if abs(_started(worker.pid) - worker.process_started) > 1:
            leases.recover(db, settings, [worker.id])
            workers.forget(db, worker.id)
    return True


def _started(pid: int) -> float:
    """When the process started; 0 if it is dead."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.create_time()
    return 0
