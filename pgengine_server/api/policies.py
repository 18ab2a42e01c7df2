"""Policies: describing, downloading and querying them."""

import re
from typing import Annotated

import orjson
from fastapi import APIRouter, Path, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from pgengine import query
from pgengine.networks.architecture import Architecture, Team
from pgengine.spaces import Space
from pgengine_server.api.checkpoints import Checkpoint
from pgengine_server.api.inputs import read_body
from pgengine_server.api.openapi import json_body
from pgengine_server.api.problems import REFUSALS, documented, explain
from pgengine_server.api.services import UseServices
from pgengine_server.store import checkpoints

router = APIRouter(tags=["policies"], responses=documented(404, 409))
PolicyName = Annotated[str, Path(description="A checkpoint's id, or a job's for its best checkpoint so far.")]


class Policy(Checkpoint):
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


class Answer(query.Answer):
    """`action` and `log_prob` answer one observation; `actions` and `log_probs` a batch."""

    policy_id: str


@router.get("/v1/policies/{policy}")
def get_policy(policy: PolicyName, services: UseServices) -> Policy:
    """The checkpoint, with the spaces that its queries and answers are in."""
    checkpoint = checkpoints.resolve(services.db, policy)
    return Policy.model_validate(checkpoint.info | vars(checkpoint))


@router.get(
    "/v1/policies/{policy}/file",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}},
)
def download_policy(policy: PolicyName, services: UseServices) -> Response:
    """A safetensors file that `pgengine.load` opens."""
    checkpoint_id = checkpoints.resolve(services.db, policy).id
    headers = {"Content-Disposition": f'attachment; filename="{checkpoint_id}.safetensors"'}
    return Response(checkpoints.file(services.db, checkpoint_id), 200, headers, "application/octet-stream")


_EXAMPLES = {
    "One observation": {"observation": [0.0, 0.1, 0.0, -0.1]},
    "A batch, sampled": {"observations": [[0, 0.1, 0, -0.1], [0, -0.1, 0, 0.1]], "deterministic": False, "seed": 1},
}


@router.post(
    "/v1/policies/{policy}/act",
    response_model=Answer,
    responses=documented(413, 415),
    openapi_extra=json_body(query.Query, _EXAMPLES),
)
async def act(policy: PolicyName, request: Request, services: UseServices) -> Response:
    """Actions for one observation or a batch, in the environment's own units."""
    answer = await services.inference.act(policy, await read_body(request, services.settings.max_body_bytes))
    return Response(orjson.dumps(answer), media_type="application/json")


class ActShortcut:
    """Calls `act` directly, inside the guard: routing and dependencies cost several times what the answer does."""

    _PATH = re.compile(r"/v1/policies/([^/]+)/act")

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = scope.get("method") == "POST" and not scope["query_string"] and self._PATH.fullmatch(scope["path"])
        if not match:
            return await self._app(scope, receive, send)
        try:
            response = await act(match[1], Request(scope, receive), scope["app"].state.services)
        except REFUSALS as error:
            response = explain(error)
        return await response(scope, receive, send)
