import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import HealthCheck, settings

# As in a worker's trainer. Tests run side by side, and these sizes gain nothing from threads.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Long waits first, beside tests that only compute, and short files last, so that no core stands idle."""
    ranks = {"faults": 0, "engine": 1, "dashboard": 2, "server": 4, "text": 5}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, 3))


class Receiver(BaseHTTPRequestHandler):
    """Answers with the status in its path. /drip never ends its headers, and /endless its body."""

    def do_POST(self):
        self.server.received.append(
            (self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"])))
        )
        with suppress(OSError):
            if self.path[1:].isdigit():
                self.wfile.write(f"HTTP/1.0 {self.path[1:]} X\r\nLocation: /204\r\n\r\n".encode())
                return
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + (b"X: " if self.path == "/drip" else b"\r\n"))
            while not self.server.closing.wait(0.02):
                self.wfile.write(b"x")


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.closing, server.url = [], threading.Event(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()
