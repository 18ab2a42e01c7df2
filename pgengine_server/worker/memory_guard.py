"""Ends a process that eats memory. It has a thread of its own, because a supervisor may be waiting for the database."""

import itertools
import threading
from contextlib import suppress
from pathlib import Path

import psutil

_LOOK_SECONDS = 0.05
_LOOKS_PER_CENSUS = 10  # finding a process's children reads all of /proc


def resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def volunteer(process: psutil.Process) -> None:
    """Should the machine run out first, have the kernel kill the largest trainer, not a worker or the database."""
    with suppress(OSError):
        Path(f"/proc/{process.pid}/oom_score_adj").write_text("1000")


class MemoryGuard:
    """Watches one job's process, with those that it starts, until it is closed."""

    def __init__(self, trainer: psutil.Process, most_growth: int) -> None:
        self._trainer, self._most_growth = trainer, most_growth
        self._before = {trainer: resident(trainer)}
        self._stopped = threading.Event()
        self.killed_at: int | None = None
        """The growth in bytes, if that ended them."""
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        for look in itertools.count(1):
            if self._stopped.wait(_LOOK_SECONDS):
                return
            if look % _LOOKS_PER_CENSUS == 0:
                with suppress(psutil.Error):
                    # A forked process starts with its parent's pages, which are counted already.
                    family = [self._trainer, *self._trainer.children(recursive=True)]
                    self._before = {each: self._before.get(each) or resident(self._trainer) for each in family}
            growth = sum(max(0, resident(each) - before) for each, before in self._before.items())
            if growth > self._most_growth:
                self.killed_at = growth
                for each in self._before:
                    with suppress(psutil.Error):
                        each.kill()
                return
