"""Log lines on standard error: JSON, or columns in a terminal. Code logs through the standard library."""

import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from pgengine_server.settings import Settings

context: ContextVar[Callable[[], Mapping[str, object]]] = ContextVar("context", default=dict)
"""Gives the fields of the work in hand. It is called only when a line is written."""
_SECRETS = r"pgk_[0-9a-f]{20,}|whsec_[\w+/=]+|(?<=://)[^/\s@:]*:[^/\s]+(?=@)"
_SHORTEST_SECRET = 8  # blanking a shorter one wherever it occurs would give it away


def configure(settings: Settings, process: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings, process))
    # Libraries stay at warnings: below that they write URLs and parameters.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("pgengine_server").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)


@contextmanager
def bound(**fields: object) -> Iterator[None]:
    """Adds these to each line that this thread or task logs meanwhile."""
    outer = context.get()
    token = context.set(lambda: {**outer(), **fields})
    try:
        yield
    finally:
        context.reset(token)


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings, process: str) -> None:
        self._process = process
        self._as_text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
        known = sorted((each for each in settings.secrets() if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)
        self._secrets = re.compile("|".join([*map(re.escape, known), _SECRETS]))

    def format(self, record: logging.LogRecord) -> str:
        return self._structured.format(record)

    @cached_property
    def _structured(self) -> logging.Formatter:
        import structlog  # late: many a process never logs

        stdlib, steps = structlog.stdlib, structlog.processors
        columns = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
        return stdlib.ProcessorFormatter(
            processors=[
                steps.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False) if self._as_text else steps.TimeStamper("iso"),
                stdlib.add_log_level,
                stdlib.ExtraAdder(),
                stdlib.ProcessorFormatter.remove_processors_meta,
                steps.format_exc_info,
                self._complete,
                columns if self._as_text else steps.JSONRenderer(),
            ]
        )

    def _complete(self, _: object, __: str, line: MutableMapping[str, Any]) -> dict[str, Any]:
        fields = {**line, "process": self._process, **context.get()()}
        return {
            name: self._secrets.sub("***", value) if isinstance(value, str) else value
            for name, value in fields.items()
            if value is not None
        }
