"""Job files and option values, read as YAML 1.2, which covers JSON and in which 1e-3 is a number."""

import itertools
import json
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from pgengine_server.cli.terminal import fail

_MAX_BYTES = 2**20
_MAX_DEPTH = 32


class _Constructor(SafeConstructor):
    """Keeps a name such as 2030-01-02 as text: JSON has no dates."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_job(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        fail(f"{path}: a job file may hold 1 MiB at most")
    job = parse(content, str(path))
    if not isinstance(job, dict):
        fail(f"{path}: expected the fields of one job, such as 'environment: CartPole-v1' and 'algorithm: ppo'")
    return job


def overridden(fields: Any, given: dict[str, Any]) -> Any:
    """A file's `fields`, with the options in their place. None and {} were not given; a mapping adds to theirs."""
    if not isinstance(fields, dict | None):
        return fields  # for the server to refuse
    merged = dict(fields or {})
    for field, value in given.items():
        before = merged.get(field)
        if value and isinstance(value, dict) and before is not None:
            merged[field] = before | value if isinstance(before, dict) else before
        elif value not in (None, {}):
            merged[field] = value
    return merged


def parse(source: bytes | str, origin: str) -> Any:
    """`source` as a JSON value; a fault ends the command, naming `origin` and the line."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = _MAX_DEPTH
    try:
        value = yaml.load(source)
        # Aliases can make a few lines stand for gigabytes, and tags for things that JSON does not have.
        if next(itertools.islice(json.JSONEncoder().iterencode(value), _MAX_BYTES, None), None):
            fail(f"{origin}: too large once its aliases are written out")
    except MarkedYAMLError as error:
        mark = error.problem_mark
        fail(f"{origin}, line {mark.line + 1}, column {mark.column + 1}: {error.problem}")
    except ReaderError as error:
        fail(f"{origin}, position {error.position + 1}: {error.reason} (save it as UTF-8 text)")
    except (YAMLError, TypeError, ValueError) as error:
        fail(f"{origin}: {error}")
    return value
