"""Remote simulators, over HTTP and WebSocket."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect
from starlette.types import Message

from pgengine.remote.exchange import Step
from pgengine_server.api.openapi import takes
from pgengine_server.api.problems import REFUSALS, documented, explain
from pgengine_server.api.resources import Cursor, Limit, Page, Resource
from pgengine_server.api.services import Services, UseServices
from pgengine_server.store import feeds, jobs

router = APIRouter(tags=["simulators"], responses=documented(404))


class Actions(Resource):
    action: Any = None
    """For one observation. Null where the episode has just ended: reset, and send the new observation."""
    actions: list[Any] | None = None
    """For a batch, likewise."""
    state: str | None
    """To be sent with the next step."""
    status: jobs.Status
    done: bool
    """Whether the job has ended, so that there are no more actions."""


class Simulator(Resource):
    number: int
    copies: int
    """Of the environment, in each of its steps."""
    steps: int
    connected_at: datetime
    seen_at: datetime


class SimulatorPage(Page[Simulator]):
    pass


_EXAMPLES = {
    "The first step": {"observation": [0.0, 0.1, 0.0, -0.1]},
    "Each later one": {"observation": [0.0, 0.3, 0.0, -0.4], "reward": 1, "terminated": False, "state": "…"},
}


@router.post("/v1/jobs/{job_id}/step", response_model=Actions, **takes(Step, _EXAMPLES, 409))
async def step(job_id: str, request: Request, services: UseServices) -> Response:
    """Report what the last action led to, and get the next. Safe to repeat: a step with the same `state` counts once.

    The answer waits while the learner is behind; after 20 seconds of that, a 503 asks for the same step again.
    The same path takes a WebSocket, whose first message is `{"api_key": …}` and whose later ones are steps.
    """
    answer = await services.simulators.step(job_id, await services.bodies.json(request))
    return Response(orjson.dumps(answer), media_type="application/json")


@router.websocket("/v1/jobs/{job_id}/step")
async def step_by_socket(job_id: str, socket: WebSocket, services: UseServices) -> None:
    """Each message gets one answer: the actions, or problem details. The guard has read the first message."""
    await socket.accept()
    with suppress(WebSocketDisconnect):
        while (message := await socket.receive())["type"] == "websocket.receive":
            await socket.send_text((await _answer(services, job_id, message)).decode())


async def _answer(services: Services, job_id: str, message: Message) -> bytes:
    body = message.get("bytes") or (message.get("text") or "").encode()
    try:
        services.bodies.hold(len(body))
        return orjson.dumps(await services.simulators.step(job_id, services.bodies.checked(body)))
    except REFUSALS as error:
        return bytes(explain(error).body)
    finally:
        services.bodies.hold(0)


@router.get("/v1/jobs/{job_id}/simulators")
def list_simulators(job_id: str, services: UseServices, limit: Limit = 100, cursor: Cursor = None) -> SimulatorPage:
    """Those that have ever connected, newest first."""
    page = feeds.page(services.db, job_id, limit=limit, cursor=cursor)
    return SimulatorPage.model_validate(page)
