"""Each use of randomness has a stream of its own, so that changing one (more evaluations, say) disturbs no other."""

from enum import IntEnum


class Purpose(IntEnum):
    """The numbers decide what a seed gives, so they never change."""

    WEIGHTS = 0
    ENVIRONMENTS = 1
    ACTIONS = 2
    UPDATES = 3
    SELECTION = 4
    CONFIRMATION = 5
