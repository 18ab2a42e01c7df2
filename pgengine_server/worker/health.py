"""A container's health check: exits 0 if a worker on this host has reported to the database lately."""

import socket
import sys

from pgengine_server.settings import Settings
from pgengine_server.store import connect, workers

if __name__ == "__main__":
    here = [worker for worker in workers.alive(connect(Settings())) if worker.host == socket.gethostname()]
    sys.exit(0 if here else "no worker on this host has reported lately")
