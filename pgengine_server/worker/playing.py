"""An episode for people to watch."""

from collections.abc import Mapping
from typing import Any

from pgengine_server.store.queries import Request
from pgengine_server.worker.answering import Answering


def play(means: Answering, request: Request) -> Mapping[str, Any]:
    raise NotImplementedError
