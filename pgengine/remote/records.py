"""A step of a remote episode as one row of numbers.

A row is begun when its action is drawn, travels to the simulator and back inside the opaque `state`, and is finished by
the reward. So whoever answers simulators remembers nothing, and nor does the learner: a lost simulator leaves no trace.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgengine.kernels.compile import Matrix64
from pgengine.kernels.experience import COLUMNS, DISCOUNTED, LENGTH, RETURN
from pgengine.layout import Layout

Records = NDArray[np.void]


def begun(layout: Layout) -> np.dtype[np.void]:
    """`length`, `total` and `discounted` are those of the episode so far. A row that is not `acting` awaits a reset.

    `checkpoint` is the step of the checkpoint that has drawn all of the episode's actions, or 0 if none has.
    """
    fields: list[Any] = [
        ("observation", "<f8", (layout.width,)),
        ("action", "<f4", (layout.actions.width,)),
        ("log_prob", "<f4"),
        ("length", "<i8"),
        ("total", "<f8"),
        ("discounted", "<f8"),
        ("checkpoint", "<i8"),
        ("acting", "?"),
    ]
    return np.dtype(fields)


def finished(layout: Layout) -> np.dtype[np.void]:
    """`source` tells one copy of one simulator from all others."""
    fields: list[Any] = [
        ("step", begun(layout)),
        ("source", "<i8"),
        ("reward", "<f8"),
        ("next_observation", "<f8", (layout.width,)),
        ("terminated", "?"),
        ("truncated", "?"),
    ]
    return np.dtype(fields)


def episodes(rows: Records) -> Matrix64:
    """Those that end in these finished rows, in the columns of a collector's."""
    last = rows["step"][rows["terminated"] | rows["truncated"]]
    ended = np.zeros((len(last), COLUMNS))
    ended[:, RETURN], ended[:, LENGTH], ended[:, DISCOUNTED] = last["total"], last["length"], last["discounted"]
    return ended
