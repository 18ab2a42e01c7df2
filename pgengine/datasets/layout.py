"""Spaces for a table of plain values: guessing them, and lining a table's columns up with one."""

from collections import Counter
from typing import Any, Literal

import numpy as np

from pgengine.spaces import Box, Dict, Discrete, MultiDiscrete, Rows, Space, Tuple, leaves

Guess = Literal["discrete", "continuous"]
# Whole numbers that spread wider are more likely measurements than choices.
_MOST_GUESSED_CHOICES = 1000
_MOST_CHOICES = 2**24
_DEEPEST = 16


def starts(space: Space) -> Rows:
    """What a value is more than its entry in a row of the space, which counts choices from 0."""
    found = np.zeros(space.width)
    for _, leaf, columns in leaves(space):
        if isinstance(leaf, Discrete | MultiDiscrete):
            found[columns] = leaf.start
    return found


def numbers(*shape: int) -> Box:
    return Box(shape=shape, dtype="float64", low=None, high=None)


def shaped_like(value: Any, depth: int = 0) -> Space:
    """A space of any numbers, nested as they are in this JSON value. Raises ValueError."""
    if depth > _DEEPEST:
        raise ValueError(f"nested more than {_DEEPEST} deep")
    if not isinstance(value, dict | list):
        return numbers()
    if not value:
        raise ValueError("holds no numbers")
    if isinstance(value, dict):
        keys = tuple(sorted(value))  # as Gymnasium orders them
        return Dict(keys=keys, spaces=tuple(shaped_like(value[key], depth + 1) for key in keys))
    if not any(isinstance(item, dict | list) for item in value):
        return numbers(len(value))
    first, *rest = parts = tuple(shaped_like(item, depth + 1) for item in value)
    is_array = isinstance(first, Box) and all(part == first for part in rest)
    return numbers(len(parts), *first.shape) if isinstance(first, Box) and is_array else Tuple(spaces=parts)


def infer(nesting: Space, values: Rows, guess: Guess | None, *, actions: bool) -> Space:
    """Whole numbers are choices; in an observation, only where they stand alone."""

    def refine(space: Space, values: Rows, top: bool) -> Space:
        if isinstance(space, Dict | Tuple):
            parts = tuple(refine(part, section, False) for part, section in space.sections(values))
            return Dict(keys=space.keys, spaces=parts) if isinstance(space, Dict) else Tuple(spaces=parts)
        assert isinstance(space, Box)
        shape = () if top and space.width == 1 else space.shape
        low = np.floor(values.min(axis=0).clip(-_MOST_CHOICES / 2, 0))
        counts = np.floor(values.max(axis=0).clip(0, _MOST_CHOICES / 2 - 1)) - low + 1
        likely = (actions or not shape) and counts.max() <= _MOST_GUESSED_CHOICES and (values == values.round()).all()
        if not (guess == "discrete" if guess else likely):
            return numbers(1) if top and not shape else space
        if not shape:
            return Discrete(n=int(counts[0]), start=int(low[0]))
        return MultiDiscrete(shape=shape, nvec=tuple(map(int, counts)), start=tuple(map(int, low)))

    return refine(nesting, values, True)


def line_up(ours: Space, theirs: Space) -> list[int]:
    """For each of their columns, ours. Keys are matched by name, all else by position. Raises ValueError."""
    if _sizes(ours) != _sizes(theirs):
        raise ValueError(f"has {_sizes(ours)}, but the space needs {_sizes(theirs)}")
    have, want = _columns_by_key(ours), _columns_by_key(theirs)
    pairs = sorted(pair for key in want for pair in zip(want[key], have[key], strict=True))
    return [column for _, column in pairs]


def _columns_by_key(space: Space) -> dict[tuple[str, ...], list[int]]:
    found: dict[tuple[str, ...], list[int]] = {}
    for keys, _, columns in leaves(space):
        found.setdefault(keys, []).extend(range(columns.start, columns.stop))
    return found


def _sizes(space: Space) -> str:
    counts = Counter[tuple[str, ...]]()
    for keys, leaf, _ in leaves(space):
        counts[keys] += leaf.width
    return ", ".join(
        f"{count} number{'s' * (count != 1)}" + (f" under {'.'.join(map(repr, keys))}" if keys else "")
        for keys, count in sorted(counts.items())
    )
