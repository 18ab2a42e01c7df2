"""Checking a policy file from anywhere without loading it: no torch, no copy of its weights, and bounded work."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from pgengine import archive
from pgengine.errors import InvalidFile
from pgengine.networks.architecture import Team, parts
from pgengine.policy_info import PolicyInfo, check_consistent
from pgengine.state import State
from pgengine.text import info as text_info
from pgengine.validation import validate

MAX_HEADER_BYTES = 2**20
_MOST_VALUES, _MOST_CONTAINERS, _MOST_DEPTH, _LONGEST_TEXT = 100_000, 5000, 32, 1000
_MOST_DIMENSIONS, _MOST_LAYERS = 16, 64


def check_file(path: Path) -> PolicyInfo:
    """What the file says of its policy. InvalidFile unless that policy can be loaded and queried."""
    start, arrays = _map(path)
    try:
        header = archive.verified_header("policy", start, arrays)
    except RecursionError:
        raise InvalidFile("not a policy file: its header is nested too deeply") from None
    try:
        _check_limits(header)
        info = validate(PolicyInfo, header)
        _check_limits(info.model_dump(mode="json"))  # validation reads "0" and 1e18 as whole numbers
        check_consistent(info, arrays)
        _check_playable(info, arrays)
    except (ValueError, OverflowError) as error:
        raise InvalidFile(f"the policy file does not hold a valid policy: {error}") from None
    return info


def _map(path: Path) -> tuple[bytes, State]:
    """The file's header, and views of its arrays on the disk."""
    with path.open("rb") as file:
        start = file.read(8)
        length = int.from_bytes(start, "little")
        if MAX_HEADER_BYTES < length < path.stat().st_size:
            raise InvalidFile(f"the file's header is larger than the limit of {MAX_HEADER_BYTES} bytes")
        start += file.read(min(length, MAX_HEADER_BYTES))
    if archive.peek(start).get("kind") == text_info.KIND:
        raise InvalidFile("a language model cannot be uploaded: the operator lists its folder in PGENGINE_TEXT_MODELS")
    try:
        with safetensors.safe_open(path, "numpy") as opened:  # which checks every shape and offset
            names = opened.keys()
        index, data, arrays = archive.index_of(start), np.memmap(path, mode="r")[len(start) :], {}
        for name in names:
            entry = index[name]
            if entry["dtype"] not in ("F32", "F64"):
                raise InvalidFile(f"not a policy file: it holds an array of {entry['dtype']}")
            dtype = "<f4" if entry["dtype"] == "F32" else "<f8"
            arrays[name] = np.frombuffer(data[slice(*entry["data_offsets"])], dtype).reshape(entry["shape"])
    except InvalidFile:
        raise
    except (safetensors.SafetensorError, ValueError, TypeError, RecursionError) as error:
        raise InvalidFile(f"not a policy file, or cut off: {error}") from None
    return start, arrays


def _check_limits(header: dict[str, Any]) -> None:
    """Before validation, which multiplies out shapes and describes every fault that it finds."""
    level: list[tuple[str | None, Any]] = [(None, header)]
    values = containers = 0
    for _ in range(_MOST_DEPTH):
        following: list[tuple[str | None, Any]] = []
        for key, value in level:
            if isinstance(value, dict | list):
                values, containers = values + len(value), containers + 1
                if values > _MOST_VALUES or containers > _MOST_CONTAINERS:
                    raise ValueError(f"its header has over {_MOST_VALUES:,} values or {_MOST_CONTAINERS:,} lists")
                # An empty array of another shape could be written out as any number of empty lists.
                if key == "shape" and (len(value) > _MOST_DIMENSIONS or (0 in value and value != [0])):
                    raise ValueError(f"a shape must be [0], or up to {_MOST_DIMENSIONS} sizes above 0")
                following += value.items() if isinstance(value, dict) else ((None, item) for item in value)
            elif isinstance(value, str) and (len(value.encode()) > _LONGEST_TEXT or "\0" in value):
                raise ValueError(f"its header has a text with NUL, or of over {_LONGEST_TEXT:,} bytes")
            elif isinstance(value, int) and abs(value) >= 2**63:
                raise ValueError("its header has a whole number of over 63 bits")
        if not (level := following):
            return
    raise ValueError(f"its header is nested more than {_MOST_DEPTH} deep")


def _check_playable(info: PolicyInfo, arrays: State) -> None:
    """What no policy that the engine makes can lack."""
    if any(array.dtype != np.float32 for name, array in arrays.items() if name != "encoder.moments"):
        raise ValueError("its weights are not float32")
    if any(len(part.hidden) > _MOST_LAYERS for part in parts(info.network)):
        raise ValueError(f"it has more than {_MOST_LAYERS} hidden layers")
    if isinstance(info.network, Team) and not (
        info.network.dense and all(member.outputs == member.constants for member in info.network.members)
    ):
        raise ValueError("a team's actors must be dense, with continuous actions")
    if (info.action_space.columns.low > info.action_space.columns.high).any():
        raise ValueError("an action's low is above its high")
