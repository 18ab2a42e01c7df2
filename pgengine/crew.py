"""Spare cores for one job's large products, for as long as they make it faster."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from pgengine.kernels import sharing
from pgengine.kernels.sharing import CLOSED, DESK_BYTES, FREE

_ROOM = np.zeros((sharing.DESKS + 2) * DESK_BYTES // 8, np.int64)
_START = -_ROOM.ctypes.data % DESK_BYTES
DESKS = _ROOM.ctypes.data + _START
"""One set for the whole process, which every dense network is told of."""
_LARGE_PRODUCTS = (_START + sharing.DESKS * DESK_BYTES) // 8
_in_use = threading.Lock()
# Less of a gain than this means that the cores are wanted by others, such as another job.
_LEAST_GAIN = 1.25
_TRIAL_EVERY = 32


class Crew:
    """Compares the pace with and without help, and now and then tries the other way again."""

    def __init__(self, cores: int) -> None:
        self._desks = [DESKS + n * DESK_BYTES for n in range(min(cores - 1, sharing.DESKS))]
        self.pace = {False: 0.0, True: 0.0}
        self._shifts = 0

    @contextmanager
    def shift(self, steps: Callable[[], int]) -> Iterator[None]:
        """Around a stretch of training, whose progress `steps` counts."""
        pays = self.pace[True] > _LEAST_GAIN * self.pace[False]
        helped = pays != (self._shifts % _TRIAL_EVERY in (1, 3))
        helped = helped and bool(self._desks) and _in_use.acquire(blocking=False)
        threads = [threading.Thread(target=sharing.stand_by, args=(desk,)) for desk in self._desks if helped]
        large, before, began = _ROOM[_LARGE_PRODUCTS], steps(), time.perf_counter()
        try:
            for desk, thread in zip(self._desks, threads, strict=False):
                sharing.switch(desk, CLOSED, FREE)
                thread.start()
            yield
        finally:
            for desk, thread in zip(self._desks, threads, strict=False):
                while thread.is_alive() and not sharing.switch(desk, FREE, CLOSED):
                    pass
                thread.join()
            if helped:
                _in_use.release()
        if _ROOM[_LARGE_PRODUCTS] != large and steps() > before:
            pace = (steps() - before) / (time.perf_counter() - began)
            self.pace[helped] = (self.pace[helped] + pace) / 2 if self.pace[helped] else pace
            self._shifts += 1
