"""The text of a CSV cell as a number, or as a list or object of numbers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jiter
import numpy as np

from pgengine.spaces import Rows

_TRUTHS = {"true": 1.0, "false": 0.0}
_PLAIN = str.maketrans({"−": "-", "–": "-", "\xa0": " ", "\u202f": " ", "’": "'"})
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+(?:[{decimal}]\d*)?")
    for decimal, other in (".,", ",.")
}
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# What NumPy and torch print around their numbers.
_WRAPPING = re.compile(r",\s{0,80}(?:dtype|device)=[\w.':]+|\b(?:array|tensor|np\.\w{1,10})\(|[][()]")


def is_ambiguous(cell: str) -> bool:
    """As 1,234 is, which may be a little over one or over a thousand."""
    return _EITHER_WAY.fullmatch(cell.strip().translate(_PLAIN)) is not None


def decimal_mark(cell: str) -> str | None:
    """The only mark with which the cell is a number, if there is just one."""
    marks = []
    for mark in ".,":
        with suppress(ValueError):
            _number(cell, mark)
            marks.append(mark)
    return marks[0] if len(marks) == 1 else None


def plain_numbers(cells: Sequence[str], decimal: str) -> Rows | None:
    """The quick way, for a column with nothing but finite numbers in their usual form."""
    if decimal == ",":
        if "." in "".join(cells):
            return None
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        values = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None


def value(cell: str, decimal: str) -> Any:
    """Raises ValueError with the cause."""
    cell = cell.strip()
    if not cell.endswith(("]", "}", ")")) or not cell.startswith(("[", "{", "(", "array(", "tensor(", "np.")):
        return _number(cell, decimal)
    if "," in cell or " " not in cell or "{" in cell:  # NumPy prints lists with spaces alone
        with suppress(ValueError):
            return jiter.from_json(cell.encode(), catch_duplicate_keys=True)
    if "{" in cell:
        raise ValueError("an object in a cell must be valid JSON")
    if re.fullmatch(r"\([\d.,]+\)", cell):
        raise ValueError(f"{cell[:40]!r} may be a list or a negative amount; use square brackets or a minus sign")
    items = _WRAPPING.sub(" ", cell).strip().removesuffix(",")
    separator = next((mark for mark in ";," if mark in items), None)
    return [_number(item, "," if separator == ";" and "," in items else ".") for item in items.split(separator)]


def _number(cell: str, decimal: str) -> float:
    if decimal == ".":
        try:  # suppress() would triple the time of this, the usual case
            return float(cell)
        except ValueError:
            pass
    text = cell.strip().translate(_PLAIN).lower()
    if text in _TRUTHS:
        return _TRUTHS[text]
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^-+\d{decimal}]", "", text)
    if ("," if decimal == "." else ".") not in text:
        with suppress(ValueError):
            return float(text.replace(",", "."))
    if not text:
        raise ValueError("a value is missing")
    hint = f" with {decimal!r} as the decimal mark" if re.fullmatch(r"[-+\d.,]+", text) else ""
    raise ValueError(f"{cell.strip()[:40]!r} is not a number{hint}")
