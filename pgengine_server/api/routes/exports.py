"""Policies as ONNX."""

import base64
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Response
from starlette.concurrency import run_in_threadpool

from pgengine.errors import InvalidInput
from pgengine.text.info import is_text
from pgengine_server.api import files
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import PolicyName
from pgengine_server.api.services import UseServices
from pgengine_server.store import checkpoints
from pgengine_server.store.checkpoints import Checkpoint

router = APIRouter(tags=["policies"])


def require_spaces(checkpoint: Checkpoint) -> None:
    if is_text(checkpoint.info):
        message = f"this is a language model, which has no such tensors; download /v1/policies/{checkpoint.id}/model"
        raise InvalidInput.of("policy", message)


@router.get(
    "/v1/policies/{policy}/onnx",
    response_class=Response,
    responses={200: {"content": files.binary()}, **documented(404, 409)},
)
async def export_onnx(
    policy: PolicyName,
    services: UseServices,
    deterministic: Annotated[
        bool | None, Query(description="False to sample, from a `noise` input; by default, whichever scored better.")
    ] = None,
    action_mask: Annotated[bool, Query(description="Adds that input to a policy trained without masks.")] = False,
) -> Response:
    """An ONNX graph from observations to actions, with the normaliser, masks and action scaling inside it."""
    checkpoint = await run_in_threadpool(checkpoints.resolve, services.db, policy)
    require_spaces(checkpoint)
    if checkpoint.size > (limit := services.settings.max_policy_bytes):
        raise InvalidInput.of("policy", f"larger than {limit} bytes: download its file and use pgengine.export_onnx")
    options = orjson.dumps({"deterministic": deterministic, "action_mask": action_mask})
    reply = await services.workers.ask("export", checkpoint.id, options)
    headers = files.attachment(f"{checkpoint.id}.onnx")
    return Response(await run_in_threadpool(base64.b64decode, reply["model"]), 200, headers, files.BYTES)
