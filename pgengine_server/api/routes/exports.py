"""Policies as ONNX, and policy files from elsewhere."""

import base64
import mmap
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from pgengine.errors import InvalidFile, InvalidInput
from pgengine.export.checking import check_file
from pgengine.text.info import is_text
from pgengine_server.api import files
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Cursor, Limit, Page, PolicyName
from pgengine_server.api.routes.policies import Policy
from pgengine_server.api.services import UseServices
from pgengine_server.store import Database, checkpoints, uploads
from pgengine_server.store.checkpoints import Checkpoint

router = APIRouter(tags=["policies"])


class PolicyPage(Page[Policy]):
    pass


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


@router.post(
    "/v1/policies",
    status_code=201,
    responses=documented(400, 413, 415),
    openapi_extra={"requestBody": {"required": True, "content": files.binary()}},
)
async def upload_policy(
    request: Request,
    response: Response,
    services: UseServices,
    name: Annotated[str | None, Query(max_length=200, description="A label for people.")] = None,
) -> Policy:
    """The body is a policy's file, as `curl --data-binary @FILE` sends it. The same file always has the same id."""
    with NamedTemporaryFile() as file:
        await services.bodies.save(request, services.settings.max_policy_bytes, file)
        async with services.dataset_work:
            checkpoint = await run_in_threadpool(_store, services.db, file, name)
    response.headers["Location"] = f"/v1/policies/{checkpoint.id}"
    return _describe(checkpoint)


def _store(db: Database, file: IO[bytes], name: str | None) -> Checkpoint:
    file.flush()
    try:
        info = check_file(Path(file.name))
    except InvalidFile as error:
        raise InvalidInput.of("", str(error).encode(errors="backslashreplace").decode()) from None
    data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return uploads.create(db, data, info.model_dump(mode="json"), name)


@router.get("/v1/policies")
def list_policies(services: UseServices, limit: Limit = 100, cursor: Cursor = None) -> PolicyPage:
    """The policies that no job made, newest first. A job's own are its checkpoints."""
    page = uploads.page(services.db, limit=limit, cursor=cursor)
    return PolicyPage(data=list(map(_describe, page.data)), next_cursor=page.next_cursor)


@router.delete("/v1/policies/{policy}", status_code=204, responses=documented(404, 409))
async def delete_policy(policy: str, services: UseServices) -> None:
    """By its own id, and only a policy that no job made. Refused while it is deployed."""
    await run_in_threadpool(uploads.delete, services.db, policy)
    services.inference.forget_names()


def _describe(checkpoint: Checkpoint) -> Policy:
    return Policy.model_validate(checkpoint.info | vars(checkpoint))
