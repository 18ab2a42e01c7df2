"""A policy as ONNX."""

import base64
from collections.abc import Mapping
from typing import Any

import orjson

from pgengine_server.store.queries import Request
from pgengine_server.worker.answering import Answering


def export(means: Answering, request: Request) -> Mapping[str, Any]:
    from pgengine.export.onnx_policy import to_onnx  # so that a worker starts without onnx

    model = to_onnx(means.policies.load(request.checkpoint_id), **orjson.loads(request.query))
    return {"model": base64.b64encode(model).decode()}
