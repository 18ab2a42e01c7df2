"""What a supervisor and its trainer say to each other: a JSON header, then any blobs. Nothing is pickled.

To the trainer
  train  {kind, spec, modules, files} [those of state, policy and dataset that `files` names]
  save   send the state with the next report
  stop   the same, as the last report
  drop   send a last report without the state
From the trainer
  ready  the kernels are loaded
  ticks  {ticks}, while it has a job
  report {progress, failure, last, files} [a policy for each checkpoint, then the state or dataset that `files` names]
"""

import json
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple


class Message(NamedTuple):
    type: str
    fields: dict[str, Any]
    blobs: list[bytes]


def send(connection: Connection, type_: str, blobs: Sequence[bytes] = (), **fields: Any) -> None:
    for part in (json.dumps([type_, fields, len(blobs)]).encode(), *blobs):
        connection.send_bytes(part)


def receive(connection: Connection) -> Message:
    type_, fields, count = json.loads(connection.recv_bytes())
    return Message(type_, fields, [connection.recv_bytes() for _ in range(count)])
