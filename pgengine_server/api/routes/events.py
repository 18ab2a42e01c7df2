"""Events, live: those of one job, and the state of all."""

import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Header, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from pgengine.errors import InvalidInput
from pgengine_server.api.job_feed import KEEPALIVE_SECONDS
from pgengine_server.api.problems import documented
from pgengine_server.api.services import Services, UseServices
from pgengine_server.store import events, jobs
from pgengine_server.store.changes import Moment

router = APIRouter(tags=["jobs"])
_EVENT = {"type": "object", "properties": {field: {"type": "string"} for field in ("id", "event", "data")}}
_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {"schema": _EVENT}}}}


@router.get("/v1/events", response_class=StreamingResponse, responses=_STREAM)
async def stream_all_events(
    services: UseServices, last_event_id: Annotated[str, Header(alias="Last-Event-ID")] = ""
) -> Response:
    """Server-sent events about all jobs, from now or from after `Last-Event-ID`. States on the way may be skipped.

    - `reset`: `{}`; list the jobs now. It opens a stream that does not resume, or that is over 1,000 jobs behind
    - `job`: the job as a list shows it
    - `deleted`: `{id}`
    """
    return _respond(services.feed.stream(Moment.parse(last_event_id, "Last-Event-ID") if last_event_id else None))


@router.get(
    "/v1/jobs/{job_id}/events",
    response_class=StreamingResponse,
    responses={
        **_STREAM,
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
    return _respond(_of_job(services, job.id, last_event_id))


def _respond(stream: AsyncIterator[bytes]) -> Response:
    return StreamingResponse(stream, 200, {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}, "text/event-stream")


async def _of_job(services: Services, job_id: str, sent: int) -> AsyncIterator[bytes]:
    """Asks for more only once the reader has taken the last batch."""
    began = time.monotonic()
    while not services.events.stopped:
        batch = await services.events.change(events.Place(job_id, sent), None, KEEPALIVE_SECONDS, began)
        if batch is None:
            yield KEEPALIVE_COMMENT
            continue
        yield b"".join(format_sse_event(data_str=data, event=kind, id=str(id_)) for id_, kind, data in batch.events)
        if batch.final:
            return
        sent = batch.events[-1][0]
        if len(batch.events) == events.BATCH:  # it is catching up, so the polls must not thin out
            began = time.monotonic()
