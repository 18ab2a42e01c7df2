"""The table in a CSV file, whatever separates its cells and stands above its header."""

import csv
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TextIO

from pgengine.datasets import cells
from pgengine.datasets.columns import ROWS_AT_ONCE, ReadOptions, Roles, Table, assign, refusal
from pgengine.errors import InvalidInput

_SEPARATORS = ",;\t| "
_NO_SEPARATOR = "\x1f"  # for a single column of prompts, in which a comma is a comma
_LINES_TO_THE_HEADER = 100
_MOST_COLUMNS = 100_000
csv.field_size_limit(2**24)  # a cell may hold a whole image


def table(text: Callable[[], TextIO], options: ReadOptions) -> tuple[Table, str]:
    """With its decimal mark. Each call of `text` opens the file anew."""
    line, separator, names, roles = _header(text(), options)

    def open_table() -> Table:
        return Table(names, roles, _chunks(text(), line, separator, names, comments=not roles.text))

    return open_table(), options.decimal or ("." if roles.text else None) or _decimal_mark(open_table(), separator)


def _header(text: TextIO, options: ReadOptions) -> tuple[int, str, list[str], Roles]:
    """The first line that names an observation and an action."""
    likeliest, complaint = (
        1,
        InvalidInput.of(
            "", "found no header; the first line must name the columns, as in obs_0,obs_1,action or prompt,reference"
        ),
    )
    for number, line in enumerate(islice(text, _LINES_TO_THE_HEADER), 1):
        # Spaces come last, and only alone: they also occur inside names.
        for separator in [mark for mark in _SEPARATORS[:-1] if mark in line] or [_NO_SEPARATOR, " "]:
            if line.count(separator) > _MOST_COLUMNS:
                raise refusal(number, f"more than {_MOST_COLUMNS:,} columns; put the observation in one cell")
            try:
                names = next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])
                roles = assign(names, number, options)
                if not (roles.text and separator == " "):  # that is a title with the word in it
                    return number, separator, names, roles
            except csv.Error:
                continue
            except InvalidInput as error:
                words = sum(name.strip()[:1].isalpha() for name in names)
                if words > likeliest and separator != " ":
                    likeliest, complaint = words, error
    raise complaint


def _chunks(
    text: TextIO, header_line: int, separator: str, names: list[str], comments: bool
) -> Iterator[tuple[list[int], Sequence[Sequence[Any]]]]:
    reader = csv.reader(islice(text, header_line, None), delimiter=separator, skipinitialspace=True, strict=True)
    width = max(index for index, name in enumerate(names) if name.strip()) + 1
    most = max(1, min(ROWS_AT_ONCE, 50_000 // width))
    lines: list[int] = []
    rows: list[list[str]] = []
    following = header_line + 1
    try:
        for row in reader:
            line, following = following, header_line + reader.line_num + 1
            if not "".join(row).strip() or row == names or (comments and row[0][:1] == "#" and not "".join(row[1:])):
                continue
            if len(row) != width:
                if len(row) < width or "".join(row[len(names) :]).strip():
                    hint = "; a cell that holds the separator needs quotes" if len(row) > width else ""
                    raise refusal(line, f"{len(row)} cell{'s' * (len(row) > 1)}, but the header has {width}{hint}")
                del row[width:]
            lines.append(line)
            rows.append(row)
            if len(rows) == most:
                yield lines, list(zip(*rows, strict=True))
                lines, rows = [], []
    except csv.Error as error:
        raise refusal(following, f"not valid CSV, as when a quote is left open: {error}") from None
    if rows:
        yield lines, list(zip(*rows, strict=True))


def _decimal_mark(table: Table, separator: str) -> str:
    """The first cell that can be read only one way decides."""
    doubt = None
    for lines, columns in table.chunks:
        for index in table.roles.used:
            joined = "".join(columns[index])
            if ("." not in joined and "," not in joined) or "[" in joined or "{" in joined:
                continue
            for line, cell in zip(lines, columns[index], strict=True):
                if mark := cells.decimal_mark(cell):
                    return mark
                # Semicolons are a sign of a country where a point groups thousands.
                if not doubt and cells.is_ambiguous(cell) and ("," in cell or separator == ";"):
                    message = f"the mark in {cell.strip()!r} may be decimal or group thousands"
                    doubt = refusal(line, f"{message}; set the option decimal to ',' or '.'", "decimal")
    if doubt:
        raise doubt
    return "."
