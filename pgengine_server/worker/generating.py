"""Text from a language model."""

from collections.abc import Mapping
from typing import Any

from pgengine_server.store.queries import Request
from pgengine_server.worker.answering import Answering


def generate(means: Answering, request: Request) -> Mapping[str, Any]:
    raise NotImplementedError
