"""What commands print, and how they fail."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import typer

if TYPE_CHECKING:
    from pgengine_client import Client

Columns = Mapping[str, str | Callable[[Any], object]]
"""For each heading, an item's field or a function of the item."""
_BIDIRECTIONAL_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def plain(text: str) -> str:
    """`text` on one line, with whatever a terminal would obey written as an escape."""
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    is_unprintable = unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp")
    return is_unprintable or unicodedata.bidirectional(char) in _BIDIRECTIONAL_CONTROLS


def note(message: str) -> None:
    """Tell the user, leaving standard output to results."""
    typer.echo(plain(message), err=True)


def fail(message: str) -> NoReturn:
    note(f"error: {message}")
    raise typer.Exit(1)


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def headed(*fields: str) -> dict[str, str]:
    """Columns that are named after their fields."""
    return {field.upper().replace("_", " "): field for field in fields}


def print_table(items: Iterable[Any], columns: Columns, as_json: bool = False) -> None:
    """One line per item, never cut or wrapped, so that ids can be copied and piped."""
    from rich.cells import cell_len, set_cell_size

    if as_json:
        print_json(list(items))
        return
    rows = ([item[cell] if isinstance(cell, str) else cell(item) for cell in columns.values()] for item in items)
    lines = [[_cell(value) for value in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(set_cell_size, line, widths)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else plain(str(value))


@contextmanager
def connect() -> Iterator["Client"]:
    """A client whose errors end the command with one line."""
    from pgengine_client import ApiError, Client, ClientError, Unreachable

    try:
        with Client() as client:
            yield client
    except Unreachable as error:
        fail(f"{error} (start a server with 'pgengine serve', or set PGENGINE_URL)")
    except ApiError as error:
        fail(f"{error} (set PGENGINE_API_KEY)" if error.status == 401 else str(error))
    except BrokenPipeError:
        raise  # as after `| head`; Typer exits quietly
    except (ClientError, OSError) as error:
        fail(str(error))
