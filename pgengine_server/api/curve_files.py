"""Curves as JSON, CSV and TensorBoard's event files, a piece at a time."""

import csv
import io
import math
import re
import struct
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import google_crc32c
import orjson

from pgengine_server.store.curves import CurvePoint, Reading

T = TypeVar("T")
_ROWS_AT_ONCE = 5000


def as_json(rows: Iterable[dict[str, Any]], **more: Any) -> Iterator[bytes]:
    yield b'{"data":['
    for number, piece in enumerate(_pieces(rows)):
        yield b"," * (number > 0) + orjson.dumps(piece, option=orjson.OPT_UTC_Z)[1:-1]
    yield b"]," + orjson.dumps({"next_cursor": None, **more})[1:]


def as_csv(readings: Sequence[Reading], *, with_jobs: bool) -> Iterator[bytes]:
    yield _lines([("job_id", "job_name") * with_jobs + CurvePoint._fields])
    for reading in readings:
        job = (reading.job_id, _inert(reading.job_name or "")) * with_jobs
        for piece in _pieces(reading.points):
            yield _lines(
                (*job, _inert(name), step, time.isoformat(timespec="microseconds").replace("+00:00", "Z"), value)
                for name, step, time, value in piece
            )


def event_file_name(reading: Reading) -> str:
    return f"events.out.tfevents.0.{reading.job_id}"


def as_event_file(reading: Reading) -> Iterator[bytes]:
    """Event messages (TensorBoard's event.proto) in TFRecord framing.

    Written out here because tensorboardX imports torch, and tensorboard brings a web server and gRPC with it.
    """
    yield _record(_field(3, b"brain.Event:2"))
    for piece in _pieces(reading.points):
        yield b"".join(map(_scalar, piece))


def as_log_folders(readings: Sequence[Reading]) -> Iterator[bytes]:
    """A zip archive in which TensorBoard finds each job as a run."""
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for reading in readings:
                run = "-".join([*re.findall(r"\w+", (reading.job_name or "")[:50]), reading.job_id])
                with archive.open(f"{run}/{event_file_name(reading)}", "w", force_zip64=True) as member:
                    member.writelines(as_event_file(reading))
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


def _pieces(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, _ROWS_AT_ONCE)), [])


def _lines(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _inert(text: str) -> str:
    """A spreadsheet would take some text for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def _scalar(point: CurvePoint) -> bytes:
    value = math.nan if point.value is None else point.value
    single = math.copysign(math.inf, value) if abs(value) > 3.4e38 else value
    summary = _field(1, _field(1, point.name.encode()) + struct.pack("<Bf", 0x15, single))  # value {tag, simple_value}
    head = struct.pack("<BdB", 0x09, point.time.timestamp(), 0x10) + _varint(point.step)  # wall_time, step
    return _record(head + _field(5, summary))


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes((number,)) if number < 128 else bytes((number & 127 | 128,)) + _varint(number >> 7)


def _record(message: bytes) -> bytes:
    return _checked(struct.pack("<Q", len(message))) + _checked(message)


def _checked(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
