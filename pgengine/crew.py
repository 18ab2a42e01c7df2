"""Spare cores for one job's large networks, for as long as they make it faster. They change no bit of a result."""

import contextvars
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from pgengine.kernels import sharing
from pgengine.kernels.sharing import CALLED, CLOSED, DESK_BYTES, FREE, switch

A = TypeVar("A")
B = TypeVar("B")
_ROOM = np.zeros((sharing.DESKS + 2) * DESK_BYTES // 8, np.int64)
_START = -_ROOM.ctypes.data % DESK_BYTES
DESKS = _ROOM.ctypes.data + _START
"""One set for the whole process, which every dense network is told of."""
_LARGE_WORK = (_START + sharing.DESKS * DESK_BYTES) // 8
_in_use = threading.Lock()
_helped = contextvars.ContextVar("helped", default=False)
_calls: list[Callable[[], None]] = []
# Less of a gain than this means that the cores are wanted by others, such as another job.
_LEAST_GAIN = 1.25
_TRIAL_EVERY = 32


def together(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """In that order, or at once if a crew is at work. So on the kernels, neither may write what the other uses.

    This beats sharing each product, as each network's weights and activations stay in one core's cache.
    """
    if _calls or not _helped.get():
        return first(), second()
    context, results, errors = contextvars.copy_context(), list[B](), list[Exception]()

    def call() -> None:
        try:
            results.append(context.run(second))  # NumPy's error state is in the context
        except Exception as error:
            errors.append(error)

    try:
        _calls.append(call)
        switch(DESKS, FREE, CALLED)
        own = first()
    finally:
        sharing.wait_for_call(DESKS)
        _calls.clear()
    if errors:
        raise errors[0]
    return own, results[0] if results else second()


def each(work: Callable[[A], B], items: Collection[A]) -> Sequence[B]:
    """`work` on all of them, and on a pair `together`."""
    if not _helped.get() or len(items) != 2:
        return list(map(work, items))
    first, second = items
    return together(lambda: work(first), lambda: work(second))


def _serve(desk: int) -> None:
    while sharing.stand_by(desk):
        _calls[0]()


class Crew:
    """Compares the pace with and without help, and now and then tries the other way again."""

    def __init__(self, cores: int) -> None:
        self._desks = [DESKS + n * DESK_BYTES for n in range(min(cores - 1, sharing.DESKS))]
        self.pace = {False: 0.0, True: 0.0}
        """In large products' multiply-adds a second. Steps would mislead: the first ones may come with no update."""
        self._pays, self._streak = False, 0
        """The present choice, and the shifts since it was made."""
        self._early_trials = [1]

    @contextmanager
    def shift(self) -> Iterator[None]:
        """Around a stretch of training."""
        pays = self.pace[True] > _LEAST_GAIN * self.pace[False]
        if pays != self._pays:
            self._pays, self._streak = pays, 0
        if self.pace[True] > self.pace[False]:  # once help has gained anything, a bad moment rules it out only briefly
            self._early_trials = [1, 4, 12]
        trial = (self._streak + 1) % _TRIAL_EVERY == 0 or (not pays and self._streak in self._early_trials)
        helped = pays != trial and bool(self._desks) and _in_use.acquire(blocking=False)
        threads = {desk: threading.Thread(target=_serve, args=(desk,)) for desk in self._desks if helped}
        before, began = _ROOM[_LARGE_WORK], time.perf_counter()
        try:
            _helped.set(helped)
            for desk, thread in threads.items():
                switch(desk, CLOSED, FREE)
                thread.start()
            yield
        finally:
            _helped.set(False)
            for desk, thread in threads.items():
                while thread.is_alive() and not switch(desk, FREE, CLOSED):
                    pass
                thread.join()
            if helped:
                _in_use.release()
        if work := int(_ROOM[_LARGE_WORK] - before):
            pace = work / (time.perf_counter() - began)
            self.pace[helped] = pace if trial or not self.pace[helped] else (self.pace[helped] + pace) / 2
            self._streak += 1
