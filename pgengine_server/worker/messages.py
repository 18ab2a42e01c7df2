"""What a supervisor and its trainer say to each other: a JSON header, then any blobs, in chunks. Nothing is pickled.

To the trainer
  train       {job_id, kind, spec, files} [those of state, policy and dataset that `files` names]
  save        send the state with the next report
  stop        the same, as the last report
  drop        send a last report without the state
  experience  {count} [so many chunks from simulators, joined]
From the trainer
  ready   the kernels are loaded
  ticks   {ticks}, while it has a job
  report  {progress, failure, stalled, last, files} [a policy for each checkpoint, then what `files` names]
  offer   {mode, most_steps} [the policy that simulators are to play]
  fetch   {after}: answer with `experience` once there is any past this chunk
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

Pieces = Iterable[bytes | memoryview]
_CHUNK_BYTES = 4 * 2**20


class Message(NamedTuple):
    type: str
    fields: dict[str, Any]
    blobs: Sequence[Iterator[bytes]]
    """Still on their way: read each to its end, in order, before the next message."""


def send(connection: Connection, type_: str, blobs: Sequence[Pieces] = (), **fields: Any) -> None:
    connection.send_bytes(json.dumps([type_, fields, len(blobs)]).encode())
    for blob in blobs:
        chunk = bytearray()
        for piece in (memoryview(part) for part in blob):
            while piece:
                room = _CHUNK_BYTES - len(chunk)
                chunk += piece[:room]
                piece = piece[room:]
                if len(chunk) == _CHUNK_BYTES:
                    connection.send_bytes(chunk)
                    chunk.clear()
        for last in (chunk, b"") if chunk else (b"",):
            connection.send_bytes(last)


def receive(connection: Connection) -> Message:
    type_, fields, count = json.loads(connection.recv_bytes())
    return Message(type_, fields, [iter(connection.recv_bytes, b"") for _ in range(count)])
