"""A job's events, live."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

import orjson
from fastapi import APIRouter, Header, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event
from starlette.concurrency import run_in_threadpool

from pgengine.errors import InvalidInput
from pgengine_server.api.problems import documented
from pgengine_server.api.services import Services, UseServices
from pgengine_server.store import NotFound, Unavailable, events, jobs

router = APIRouter(tags=["jobs"])
_KEEPALIVE_SECONDS = 10


@router.get(
    "/v1/jobs/{job_id}/events",
    response_class=StreamingResponse,
    responses={
        200: {"content": {"text/event-stream": {"schema": {"type": "string"}}}},
        204: {"description": "The job has ended and has no later events, so do not reconnect."},
        **documented(404),
    },
)
def stream_events(
    job_id: str, services: UseServices, last_event_id: Annotated[int, Header(alias="Last-Event-ID", ge=0)] = 0
) -> Response:
    """Server-sent events, from the first or from after `Last-Event-ID`, until the job has ended.

    - `status`: `{status, status_reason, steps, total_steps, error}`
    - `metrics`: `{steps, points: [{name, step, time, value}]}`
    - `checkpoint`: `{id, step, evaluation, best}`
    - `rewind`: `{step}`; after a crash, forget the points and checkpoints past this step
    """
    job = jobs.get(services.db, job_id)
    if last_event_id > job.last_event:
        raise InvalidInput.of("Last-Event-ID", f"the job's last event is {job.last_event}")
    if job.ended and last_event_id == job.last_event:
        return Response(status_code=204)
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(_stream(services, job_id, last_event_id), headers=headers, media_type="text/event-stream")


async def _stream(services: Services, job_id: str, sent: int) -> AsyncIterator[bytes]:
    began = time.monotonic()
    with suppress(NotFound, Unavailable):  # the client reconnects and is told
        while not services.changes.stopped:
            job = await run_in_threadpool(jobs.get, services.db, job_id)
            if sent < job.last_event:
                found = await run_in_threadpool(events.after, services.db, job_id, sent)
                yield b"".join(map(_format, found))
                sent += len(found)
            elif job.ended:
                return
            elif await services.changes.change(job_id, sent, _KEEPALIVE_SECONDS, began) == sent:
                yield KEEPALIVE_COMMENT


def _format(event: events.Event) -> bytes:
    return format_sse_event(data_str=orjson.dumps(event.data).decode(), event=event.type, id=str(event.number))
