"""A dataset as CSV or JSON Lines that read back to the same numbers. No text from a user's file starts a cell."""

import csv
import io
from collections.abc import Iterator
from typing import Any, Literal

import orjson

from pgengine.datasets import layout
from pgengine.datasets.dataset import Dataset
from pgengine.datasets.prompts import Prompts
from pgengine.spaces import Dict, Rows, Space, Tuple

Format = Literal["csv", "jsonl"]
_NUMBERS_AT_ONCE = 10_000


def write(dataset: Dataset | Prompts, format: Format) -> Iterator[bytes]:
    if isinstance(dataset, Prompts):
        yield from dataset.write(format)
        return
    info = dataset.info
    size = max(1, _NUMBERS_AT_ONCE // (info.observation_space.width + info.action_space.width))
    for start in range(0, info.rows, size):
        rows = slice(start, start + size)
        columns = _columns("observation", info.observation_space, dataset.observations[rows], format)
        columns |= _columns("action", info.action_space, dataset.actions[rows], format)
        for name, values in dataset.extras.items():
            columns[name] = [int(each) if _is_count(name, each) else each for each in values[rows].tolist()]
        records = zip(*columns.values(), strict=True)
        if format == "jsonl":
            yield b"".join(orjson.dumps(dict(zip(columns, record, strict=True))) + b"\n" for record in records)
        else:
            text = io.StringIO()
            csv.writer(text).writerows([*([] if start else [list(columns)]), *records])
            yield text.getvalue().encode()


def _is_count(name: str, value: float) -> bool:
    return name != "reward" and value.is_integer() and abs(value) < 2**53


def _columns(name: str, space: Space, values: Rows, format: Format) -> dict[str, Any]:
    dumped = space.dump(values - layout.starts(space))
    shape = getattr(space, "shape", ())
    if format == "csv" and (isinstance(space, Dict | Tuple) or len(shape) > 1):
        return {name: [orjson.dumps(each).decode() for each in dumped]}
    if format == "csv" and shape:
        return {f"{name}_{index}": column for index, column in enumerate(zip(*dumped, strict=True))}
    return {name: dumped}
