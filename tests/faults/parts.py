"""The server's parts in the test's own process, which is cheaper than starting them."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from starlette.testclient import TestClient

from pgengine_server import store
from pgengine_server.api.app import create_app
from pgengine_server.api.services import Services
from pgengine_server.store import leases
from pgengine_server.worker.supervisor import Supervisor
from pgengine_server.worker.trainer_process import TrainerProcess


@contextlib.contextmanager
def api(site):
    store.migrate(site.settings)
    with (
        contextlib.closing(Services(site.settings)) as services,
        TestClient(create_app(services), base_url="http://127.0.0.1") as http,
    ):
        yield http


@contextlib.contextmanager
def turn(site):
    """Runs the job that is next in line, until the block ends as SIGTERM would end it."""
    stopping = threading.Event()
    with contextlib.closing(TrainerProcess(site.settings)) as trainer, ThreadPoolExecutor(1) as thread:
        lease = leases.claim(site.db, site.settings, "worker")
        result = thread.submit(Supervisor(lease, trainer, stopping, time.monotonic() + 200).run)
        try:
            yield
        finally:
            stopping.set()
        result.result()
