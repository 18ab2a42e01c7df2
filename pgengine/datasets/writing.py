"""A dataset as CSV or JSON Lines that read back to the same numbers."""

import csv
import io
from collections.abc import Iterator
from typing import Any, Literal

import orjson

from pgengine.datasets import layout
from pgengine.datasets.columns import ROWS_AT_ONCE
from pgengine.datasets.dataset import Dataset
from pgengine.datasets.prompts import Prompts
from pgengine.spaces import Dict, Rows, Space, Tuple

Format = Literal["csv", "jsonl"]
_NUMBERS_AT_ONCE = 10_000


def write(dataset: Dataset | Prompts, format: Format) -> Iterator[bytes]:
    chunks = _texts(dataset, format) if isinstance(dataset, Prompts) else _numbers(dataset, format)
    quoting: Literal[0, 1] = csv.QUOTE_ALL if isinstance(dataset, Prompts) else csv.QUOTE_MINIMAL
    for number, columns in enumerate(chunks):
        records = zip(*columns.values(), strict=True)
        if format == "jsonl":
            yield b"".join(orjson.dumps(dict(zip(columns, record, strict=True))) + b"\n" for record in records)
        else:
            text = io.StringIO()
            csv.writer(text, quoting=quoting).writerows([*([] if number else [list(columns)]), *records])
            yield text.getvalue().encode()


def _texts(prompts: Prompts, format: Format) -> Iterator[dict[str, Any]]:
    whole = {"prompt": prompts.prompts} | ({"reference": prompts.references} if prompts.references else {})
    for start in range(0, prompts.info.rows, ROWS_AT_ONCE):
        rows, cell = slice(start, start + ROWS_AT_ONCE), _inert if format == "csv" else str
        yield {name: map(cell, texts[rows]) for name, texts in whole.items()}


def _inert(text: str) -> str:
    """A text that a spreadsheet would run as a formula gets a ' before it."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _numbers(dataset: Dataset, format: Format) -> Iterator[dict[str, Any]]:
    info = dataset.info
    size = max(1, _NUMBERS_AT_ONCE // (info.observation_space.width + info.action_space.width))
    for start in range(0, info.rows, size):
        rows = slice(start, start + size)
        columns = _columns("observation", info.observation_space, dataset.observations[rows], format)
        columns |= _columns("action", info.action_space, dataset.actions[rows], format)
        for name, values in dataset.extras.items():
            columns[name] = [int(each) if _is_count(name, each) else each for each in values[rows].tolist()]
        yield columns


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
