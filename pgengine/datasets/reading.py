"""From the bytes of a CSV or JSON Lines file to a dataset, some rows at a time."""

import io
import json
import re
from array import array
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np

from pgengine import archive
from pgengine.datasets import cells, from_csv, from_json_lines, layout, prompts
from pgengine.datasets.columns import ReadOptions, Table, refusal
from pgengine.datasets.dataset import Dataset, DatasetInfo
from pgengine.datasets.prompts import Prompts
from pgengine.errors import InvalidInput
from pgengine.spaces import Rows, Space


def from_bytes(data: bytes) -> Dataset | Prompts:
    """Opens what either kind's `to_bytes` made."""
    return (Prompts if archive.peek(data).get("kind") == prompts.KIND else Dataset).from_bytes(data)


def read(data: bytes, options: ReadOptions, max_bytes: int) -> Dataset | Prompts:
    """`max_bytes` limits the dataset, in which a number takes 8."""

    encoding = options.encoding or json.detect_encoding(data)

    def text() -> TextIO:
        # Numbers are ASCII, so a legacy encoding can spoil only names and columns that are ignored.
        return io.TextIOWrapper(io.BytesIO(data), encoding, "replace", "")

    try:
        head = text().read(2**16).strip().removeprefix("\ufeff")
        if not head:
            raise InvalidInput.of("", "the file is empty")
        if "\0" in head:
            raise InvalidInput.of("", "not a text file; save it as CSV or JSON Lines, uncompressed")
        if re.match(r"\{|\[\s*[{[]", head) or re.search(r'^\{"', head, re.MULTILINE):
            table, decimal = from_json_lines.table(text(), options), None
        else:
            table, decimal = from_csv.table(text, options)
        if not table.roles.text:
            return _gather(table, decimal, options, max_bytes)
        data.decode(encoding)  # it would spoil prompts
        return prompts.gather(table, max_bytes)
    except UnicodeError as error:
        raise InvalidInput.of(
            "encoding", f"the file is not in that encoding (Excel mostly writes cp1252): {error}"
        ) from None


class _Column:
    """Every row's value must be nested as the first row's is. `decimal` is given if the cells are text."""

    def __init__(self, name: str, decimal: str | None) -> None:
        self.name, self.decimal = name.strip(), decimal
        self.space: Space | None = None

    def parse(self, lines: list[int], column: Sequence[Any]) -> Rows:
        try:
            return self._parse(column)
        except ValueError:
            for line, cell in zip(lines, column, strict=True):  # the slow way, to name the line
                try:
                    self._parse([cell])
                except InvalidInput as error:
                    raise refusal(line, str(error)) from None
                except ValueError as error:
                    raise refusal(line, f"{self.name}: {error}") from None
            raise

    def _parse(self, column: Sequence[Any]) -> Rows:
        decimal = self.decimal
        if self.space is None:
            self.space = layout.shaped_like(cells.value(column[0], decimal) if decimal else column[0])
        is_number = self.space.type == "box" and self.space.width == 1
        if decimal and is_number and (plain := cells.plain_numbers(column, decimal)) is not None:
            return plain[:, None]
        if not decimal:
            return self.space.parse(list(column), self.name)
        values = {cell: cells.value(cell, decimal) for cell in set(column)}  # a column of True and False has two
        return self.space.parse([values[cell] for cell in column], self.name)


def _gather(table: Table, decimal: str | None, options: ReadOptions, max_bytes: int) -> Dataset:
    names, roles, chunks = table
    columns = {index: _Column(names[index], decimal) for index in roles.used}
    groups = {"observation": roles.observation, "action": roles.action}
    groups |= {name: [index] for name, index in roles.extras.items()}
    numbers, all_lines = {name: array("d") for name in groups}, array("q")
    for lines, cells_by_column in chunks:
        all_lines.extend(lines)
        for name, indices in list(groups.items()):
            try:
                rows = np.hstack([columns[index].parse(lines, cells_by_column[index]) for index in indices])
            except InvalidInput:
                if name not in roles.extras:
                    raise
                rows = np.empty((0, 0))
            if name in roles.extras and rows.shape[1] != 1:  # not a number in every row, so it is only a label
                del groups[name], numbers[name]
            else:
                numbers[name].frombytes(rows.tobytes())
        if 8 * (len(all_lines) + sum(map(len, numbers.values()))) > max_bytes:
            raise refusal(lines[-1], f"the dataset passes the limit of {max_bytes} bytes, at 8 for each number")
    if not all_lines:
        raise InvalidInput.of("", "the file has a header but no rows")

    values = {name: np.frombuffer(each).reshape(len(all_lines), -1) for name, each in numbers.items()}
    nestings, spaces = {}, []
    for role, stated in (("observation", options.observation_space), ("action", options.action_space)):
        first, *rest = (columns[index].space for index in groups[role])
        nestings[role] = nesting = first if first and not rest else layout.numbers(values[role].shape[1])
        if stated is None or isinstance(stated, str):
            stated = layout.infer(nesting, values[role], stated, actions=role == "action")
        spaces.append(stated)
    extras = {name: values[name][:, 0] for name in roles.extras if name in values}
    kept = {index for indices in groups.values() for index in indices}
    info = DatasetInfo(
        rows=len(all_lines),
        observation_space=nestings["observation"],
        action_space=nestings["action"],
        observation_columns=tuple(columns[index].name for index in roles.observation),
        action_columns=tuple(columns[index].name for index in roles.action),
        extra_columns=tuple(extras),
        ignored_columns=tuple(name.strip() for index, name in enumerate(names) if name.strip() and index not in kept),
    )
    lines_array = np.frombuffer(all_lines, np.int64)
    return Dataset(info, values["observation"], values["action"], extras, lines_array).fitted(*spaces)
