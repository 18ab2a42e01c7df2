"""The Open Inference Protocol (KServe v2) over REST. A model's name is whatever names a policy."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import numpy as np
import orjson
from cachetools import LRUCache
from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pgengine.export.signature import Signature, Tensor
from pgengine_server.api import files, problems
from pgengine_server.api.bodies import JSON_GROWTH
from pgengine_server.api.openapi import json_body
from pgengine_server.api.resources import PolicyName, Resource
from pgengine_server.api.routes import health
from pgengine_server.api.routes.exports import require_spaces
from pgengine_server.api.services import Services, UseServices
from pgengine_server.api.serving import tensor_queries, tensors
from pgengine_server.api.serving.threads import compute
from pgengine_server.store import Conflict, workers

_MOST_ON_THE_LOOP = 2**15  # bytes of a request, or numbers in its answer
_signatures: LRUCache[str, Signature] = LRUCache(256)


class InferenceError(Resource):
    error: str


def _errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": InferenceError} for status in statuses}


router = APIRouter(tags=["open inference protocol"], responses=_errors(401, 403, 422, 429, 500, 503))


class ServerMetadata(Resource):
    name: str
    version: str
    extensions: list[str]


class ServerHealth(Resource):
    live: bool = True


class ServerReadiness(ServerHealth):
    ready: bool = True


class ModelReadiness(Resource):
    name: str
    ready: bool = True


class TensorMetadata(Resource):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(Resource):
    name: str
    platform: str = "pgengine_safetensors"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ResponseOutput(TensorMetadata):
    data: list[Any] | None = None
    parameters: dict[str, int] | None = None
    """`binary_data_size`, in place of `data`."""


class InferenceResponse(Resource):
    model_name: str
    id: str | None = None
    parameters: dict[str, str | bool]
    """`policy_id` and `deterministic`, as `act` gives them."""
    outputs: list[ResponseOutput]


@router.get("/v2")
def get_server_metadata() -> ServerMetadata:
    return ServerMetadata(name="pgengine", version=version("pgengine"), extensions=["binary_tensor_data"])


@router.get("/v2/health/live", openapi_extra={"security": []})
async def get_server_live() -> ServerHealth:
    """Needs no key."""
    return ServerHealth()


@router.get("/v2/health/ready", openapi_extra={"security": []})
def get_server_ready(services: UseServices) -> ServerReadiness:
    """503 while the database is away. Needs no key."""
    health.get_health(services)
    return ServerReadiness()


@router.get("/v2/models/{policy}/ready", responses=_errors(404, 409))
async def get_model_ready(policy: PolicyName, services: UseServices) -> ModelReadiness:
    """409 for a job that has no checkpoint yet, and for a policy that needs an inference worker while none runs."""
    await _model(services, policy)
    needs_worker = any(map(services.inference.needs_worker, (await services.targets.get(policy)).arms))
    if needs_worker and not await run_in_threadpool(workers.alive, services.db, "inference"):
        raise Conflict("this policy needs an inference worker, and none is running")
    return ModelReadiness(name=policy)


@router.get("/v2/models/{policy}", responses=_errors(404, 409))
async def get_model_metadata(policy: PolicyName, services: UseServices) -> ModelMetadata:
    """The tensors, which are also those of the policy's ONNX graph."""
    _, inputs, outputs = await _model(services, policy)
    return ModelMetadata(name=policy, inputs=_describe(inputs), outputs=_describe(outputs))


_EXAMPLE = {"inputs": [{"name": "observation", "datatype": "FP32", "shape": [1, 4], "data": [0, 0.1, 0, -0.1]}]}
_BODY = json_body(tensors.InferenceRequest, {"One observation": _EXAMPLE})
_BODY["requestBody"]["content"] |= files.binary()


@router.post(
    "/v2/models/{policy}/infer",
    response_model=InferenceResponse,
    responses={200: {"content": files.binary()}, **_errors(400, 404, 409, 413, 415)},
    openapi_extra=_BODY,
)
async def infer(policy: PolicyName, request: Request, services: UseServices) -> Response:
    """The answers of `act`. With binary tensors, `Inference-Header-Content-Length` is the length of the JSON."""
    body = await services.bodies.file(request, services.settings.max_body_bytes, JSON_GROWTH)
    signature, _, outputs = await _model(services, policy)

    def read() -> tuple[tensors.InferenceRequest, bytes]:
        received = tensors.read(body, request.headers.get(tensors.JSON_LENGTH), services.bodies.checked)
        return received.request, tensor_queries.to_query(signature, outputs, received, services.settings.max_batch_rows)

    asked, query = await compute(len(body) <= _MOST_ON_THE_LOOP, read)
    services.bodies.hold(max(len(body), len(query)))  # binary tensors are several times longer as JSON
    answer = await services.inference.act(policy, query)
    # A deployment's trial may have answered, or a policy that was promoted meanwhile.
    signature = _signatures.get(answer["policy_id"]) or (await _model(services, answer["policy_id"]))[0]

    def write() -> Response:
        parameters = {name: answer[name] for name in ("policy_id", "deterministic")}
        return tensors.write(
            asked, tensor_queries.from_answer(signature, answer), model_name=policy, parameters=parameters
        )

    return await compute(len(answer["actions"]) * signature.outputs_width <= _MOST_ON_THE_LOOP, write)


async def _model(services: Services, name: str) -> tuple[Signature, list[Tensor], list[Tensor]]:
    """With its inputs and outputs."""
    target = await services.targets.get(name)
    checkpoint, deployment = target.arms[0], target.deployment
    require_spaces(checkpoint)
    if (signature := _signatures.get(checkpoint.id)) is None:
        signature = _signatures[checkpoint.id] = Signature(target.infos[0])
    logs, routes_state = bool(deployment and deployment.logging), bool(deployment and target.remembers)
    return signature, *tensor_queries.declared(signature, logs=logs, routes_state=routes_state)


def _describe(found: Iterable[Tensor]) -> list[TensorMetadata]:
    return [
        TensorMetadata(name=name, datatype=tensors.DATATYPES[np.dtype(dtype)], shape=[-1, *shape])
        for name, dtype, shape in found
    ]


class OwnErrors:
    """Under /v2, rewrites problem details as the protocol's {"error": …}, which is what its clients read."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not f"{scope['path']}/".startswith("/v2/"):
            return await self._app(scope, receive, send)
        held: Message | None = None

        async def rewrite(message: Message) -> None:
            nonlocal held
            if (
                message.get("status", 0) >= 400
                and MutableHeaders(scope=message).get("content-type") == problems.MEDIA_TYPE
            ):
                held = message
                return
            if held:
                message["body"] = orjson.dumps({"error": orjson.loads(message["body"])["detail"]})
                length = str(len(message["body"]))
                MutableHeaders(scope=held).update({"content-type": "application/json", "content-length": length})
                await send(held)
            await send(message)

        return await self._app(scope, receive, rewrite)
