"""A count of work done in this process, by which a supervisor tells a slow iteration from a hung one."""

_ticks = 0


def tick() -> None:
    global _ticks
    _ticks += 1


def ticks() -> int:
    return _ticks
