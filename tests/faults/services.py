"""A PostgreSQL, Redis or RabbitMQ of a test's own, in a temporary folder and on loopback, to crash and to wipe."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import kombu
import psutil
import psycopg
import pytest

from tests.server.harness import free_port, wait_for

_DEBIAN = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), Path("/usr/lib/rabbitmq/bin")]


def _program(name):
    path = os.pathsep.join([*map(str, _DEBIAN), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


class _Service(contextlib.ExitStack):
    user = None
    """Runs it in place of root."""

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pgengine-faults-")))
            self.port, self.started = free_port(), []
            self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LANG": "C.UTF-8"}
            self.callback(self.end_all)
            self.set_up()
            self.start()
            undo.pop_all()
        return self

    def run(self, program, *arguments):
        command, identity = [_program(program), *map(str, arguments)], {}
        if self.user and os.geteuid() == 0:
            shutil.chown(self.folder, self.user)
            identity = {"user": self.user, "group": self.user, "extra_groups": []}
        with (self.folder / "log").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            self.started.append(subprocess.Popen(command, cwd=self.folder, env=self.environment, **options, **identity))
        return self.started[-1]

    def start(self):
        self.process = self.launch()
        wait_for(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def end(self, process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def end_all(self):
        for process in reversed(self.started):
            self.end(process)

    def wipe(self):
        """A broker starts again with no memory of its queues and messages."""
        self.end(self.process)
        wait_for(lambda: not _Service.answers(self))
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        self.start()


class Postgres(_Service):
    user = "postgres"

    def __init__(self, **options):
        super().__init__()
        # Only processes crash here, not the machine, so fsync would add nothing. The late WAL writer makes a crash
        # lose the commits that did not wait.
        self.options = {"fsync": "off", "wal_writer_delay": "10s", "unix_socket_directories": ""} | options

    def set_up(self):
        self.url = f"postgresql://pgengine@127.0.0.1:{self.port}/postgres"
        made = self.run("initdb", "--username=pgengine", "--auth=trust", "--no-sync", "data")
        assert made.wait() == 0, (self.folder / "log").read_text()

    def launch(self):
        options = (f"--{name}={value}" for name, value in self.options.items())
        return self.run("postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, *options)

    def answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url):
            return True

    @contextlib.contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers."""
        (server := psutil.Process(self.process.pid)).suspend()
        for process in (backends := server.children()):
            process.suspend()
        try:
            yield
        finally:
            for process in (*backends, server):
                process.resume()

    @contextlib.contextmanager
    def down(self):
        self.end(self.process)
        yield
        self.start()

    def end(self, process):
        """As a crash does: with no checkpoint, so that the next start recovers from the log."""
        process.send_signal(signal.SIGQUIT)
        process.wait()


class Redis(_Service):
    def set_up(self):
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def launch(self):
        return self.run("redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "")


class RabbitMQ(_Service):
    user = "rabbitmq"

    def set_up(self):
        self.url, names = f"amqp://guest:guest@127.0.0.1:{self.port}//", free_port()
        files = {name: self.folder / name for name in ("CONF_ENV_FILE", "CONFIG_FILE", "ENABLED_PLUGINS_FILE")}
        own = files | {
            "ADVANCED_CONFIG_FILE": self.folder / "advanced.config",
            "MNESIA_BASE": self.folder / "data",
            "LOG_BASE": self.folder,
            "LOGS": "-",
            "NODENAME": f"faults{self.port}@localhost",
            "NODE_IP_ADDRESS": "127.0.0.1",
            "NODE_PORT": self.port,
            "DIST_PORT": free_port(),
            "SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 -kernel inet_dist_use_interface {127,0,0,1}",
        }
        self.environment |= {f"RABBITMQ_{name}": str(value) for name, value in own.items()}
        # Erlang's name server would otherwise be the machine's, or a daemon that outlives the test.
        self.environment |= {"ERL_EPMD_PORT": str(names), "ERL_EPMD_ADDRESS": "127.0.0.1"}
        self.run("epmd")

    def launch(self):
        return self.run("rabbitmq-server")

    def answers(self):
        with contextlib.suppress(OSError), kombu.Connection(self.url) as connection:
            return super().answers() and bool(connection.connect())
