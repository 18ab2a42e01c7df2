"""Policies: describing, downloading, uploading and deleting them."""

import mmap
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Annotated, Literal, Self

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from pgengine.errors import InvalidFile, InvalidInput
from pgengine.export.checking import check_file
from pgengine.networks.architecture import Architecture, Team
from pgengine.spaces import Space
from pgengine.text.info import LanguageNetwork, Sampling, is_text
from pgengine_server.api import files
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Cursor, Limit, Page, PolicyName
from pgengine_server.api.routes.checkpoints import Checkpoint
from pgengine_server.api.services import UseServices
from pgengine_server.store import Database, blobs, checkpoints, uploads

router = APIRouter(tags=["policies"])


class _Policy(Checkpoint):
    @classmethod
    def of(cls, checkpoint: checkpoints.Checkpoint) -> Self:
        return cls.model_validate(checkpoint.info | vars(checkpoint))


class Policy(_Policy):
    type: Literal["control"] = "control"
    name: str | None
    """The label of an uploaded file."""
    algorithm: str
    environment: str | None
    observation_space: Space
    action_space: Space
    network: Architecture | Team
    frames: int
    """How many of the latest observations it sees. Above 1, or with a recurrent network, queries pass `state`."""
    masked: bool
    """Whether it was trained with action masks, so that its queries must have them too."""
    deterministic: bool
    """Whether a query that does not say gets the greedy action."""


class TextPolicy(_Policy):
    type: Literal["text"]
    algorithm: str
    network: LanguageNetwork
    sampling: Sampling
    """As in training. A query that does not say gets these."""
    deterministic: bool
    """Whether a query that does not say gets the greedy text."""


class PolicyPage(Page[Policy]):
    pass


@router.get("/v1/policies/{policy}", responses=documented(404, 409))
def get_policy(policy: PolicyName, services: UseServices) -> Policy | TextPolicy:
    """The checkpoint, with the spaces that its queries and answers are in."""
    checkpoint = checkpoints.resolve(services.db, policy)
    return (TextPolicy if is_text(checkpoint.info) else Policy).of(checkpoint)


@router.get(
    "/v1/policies/{policy}/file",
    response_class=Response,
    responses={200: {"content": files.binary()}, **documented(404, 409)},
)
def download_policy(policy: PolicyName, services: UseServices) -> Response:
    """A safetensors file that `pgengine.load` opens."""
    checkpoint = checkpoints.resolve(services.db, policy)
    headers = files.attachment(f"{checkpoint.id}.safetensors") | {"Content-Length": str(checkpoint.size)}
    return StreamingResponse(blobs.stream(services.db, checkpoint.id), 200, headers, files.BYTES)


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
    return Policy.of(checkpoint)


def _store(db: Database, file: IO[bytes], name: str | None) -> checkpoints.Checkpoint:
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
    return PolicyPage(data=list(map(Policy.of, page.data)), next_cursor=page.next_cursor)


@router.delete("/v1/policies/{policy}", status_code=204, responses=documented(404, 409))
async def delete_policy(policy: str, services: UseServices) -> None:
    """By its own id, and only a policy that no job made. Refused while it is deployed."""
    await run_in_threadpool(uploads.delete, services.db, policy)
    services.targets.forget()
