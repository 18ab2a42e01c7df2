"""The table in a file with one JSON object on each line."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TextIO

import jiter

from pgengine.datasets.columns import ROWS_AT_ONCE, ReadOptions, Roles, Table, assign, refusal

_CHARACTERS_AT_ONCE = 2**19


def table(text: TextIO, options: ReadOptions) -> Table:
    records = _records(text)
    line, _, record = first = next(records)
    names = list(record)
    roles = assign(names, line, options)
    return Table(names, roles, _chunks(chain([first], records), names, roles, options))


def _records(text: TextIO) -> Iterator[tuple[int, int, dict[str, Any]]]:
    for number, line in enumerate(text, 1):
        if line := line.strip().removeprefix("\ufeff"):  # files that were joined keep their byte-order marks
            try:
                record = jiter.from_json(line.encode(errors="replace"), catch_duplicate_keys=True)
            except ValueError as error:
                cause = str(error).replace("line 1 ", "")
                raise refusal(number, f"not valid JSON ({cause}); each line must hold one whole object") from None
            if not isinstance(record, dict):
                raise refusal(number, 'expected one object on each line, as in {"observation": [0.1], "action": 1}')
            yield number, len(line), record


def _chunks(
    records: Iterator[tuple[int, int, dict[str, Any]]], names: list[str], roles: Roles, options: ReadOptions
) -> Iterator[tuple[list[int], Sequence[Sequence[Any]]]]:
    lines: list[int] = []
    rows: list[list[Any]] = []
    size, other_names, others = 0, names, roles
    for line, length, record in records:
        row, keys = list(record.values()), list(record)
        if keys != names:
            if keys != other_names:
                other_names, others = keys, assign(keys, line, options)
            row = _rearranged(row, others, roles, len(names), line)
        lines.append(line)
        rows.append(row)
        size += length + len(names)
        if len(rows) == ROWS_AT_ONCE or size > _CHARACTERS_AT_ONCE:
            yield lines, list(zip(*rows, strict=True))
            lines, rows, size = [], [], 0
    if rows:
        yield lines, list(zip(*rows, strict=True))


def _rearranged(values: list[Any], theirs: Roles, ours: Roles, width: int, line: int) -> list[Any]:
    """A line's values in the order of the first line's keys."""
    if (len(theirs.observation), len(theirs.action)) != (len(ours.observation), len(ours.action)):
        what = "the prompt or the reference" if ours.text else "the observation or the action"
        raise refusal(line, f"{what} has other keys than on the first line")
    sources = dict(zip(ours.observation + ours.action, theirs.observation + theirs.action, strict=True))
    sources |= {index: theirs.extras[name] for name, index in ours.extras.items() if name in theirs.extras}
    return [values[sources[index]] if index in sources else None for index in range(width)]
