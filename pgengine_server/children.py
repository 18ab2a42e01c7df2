"""Child processes that cannot outlive their parent, even one killed with SIGKILL."""

import contextlib
import gc
import importlib
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator

# Left alone, each library starts a thread per core in every process.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_SECRET = re.compile(r"PGENGINE_(API_KEY|DATABASE_URL|BROKER_URL)|PG(SSL)?PASSWORD|POSTGRES_PASSWORD")


def start(
    module: str, *args: object, env: dict[str, str] | None = None, trusted: bool = False, pass_fds: Collection[int] = ()
) -> subprocess.Popen[bytes]:
    """Call a module's `main` with `args` as strings, in a process group of its own, where Ctrl-C does not reach it."""
    variables = os.environ | _ONE_THREAD | (env or {})
    if not trusted:  # it runs an operator's environment, which might print or upload its variables
        variables = {name: value for name, value in variables.items() if not _SECRET.fullmatch(name.upper())}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, module, *map(str, args)],
        env=variables,
        stdin=subprocess.PIPE,
        stdout=2,  # whatever it prints goes to the log
        pass_fds=pass_fds,
        process_group=0,  # not a session, within which alone Linux heeds a process's priority
    )


def kill(child: subprocess.Popen[bytes]) -> None:
    """End a child and whatever it started."""
    if child.stdin and not child.stdin.closed:  # only once: afterwards the id may be another process's
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group of zombies
            os.killpg(child.pid, signal.SIGKILL)
        child.stdin.close()
        child.wait()


def _end_with_parent() -> None:
    """Die, with all descendants, when standard input closes."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Around large imports. They leave little garbage, and looking for it takes a seventh of their time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def fate(returncode: int) -> str:
    if returncode < 0:
        return f"was killed by signal {-returncode} ({signal.strsignal(-returncode)})"
    return f"exited with status {returncode}"


if __name__ == "__main__":
    _end_with_parent()  # before the import, which may compile for a minute
    with loading():
        module = importlib.import_module(sys.argv[1])
    module.main(*sys.argv[2:])
