"""Action queries."""

import re

import orjson
from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from pgengine import query
from pgengine_server.api.inputs import read_body
from pgengine_server.api.openapi import json_body
from pgengine_server.api.problems import REFUSALS, documented, explain
from pgengine_server.api.resources import PolicyName
from pgengine_server.api.services import UseServices

router = APIRouter(tags=["policies"], responses=documented(404, 409))


class Answer(query.Answer):
    """`action` and `log_prob` answer one observation; `actions` and `log_probs` a batch."""

    policy_id: str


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
