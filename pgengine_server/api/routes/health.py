"""Whether the server is up."""

from typing import Literal

from fastapi import APIRouter

from pgengine_server.api.resources import Resource
from pgengine_server.api.services import UseServices
from pgengine_server.store import workers

router = APIRouter(tags=["health"])


class Health(Resource):
    status: Literal["ok"] = "ok"
    training_workers: int
    """Worker processes heard from in the last seconds. With none, jobs are accepted and wait."""
    inference_workers: int
    needs_key: bool
    """Whether every other call needs a key."""


@router.get("/health", openapi_extra={"security": []})
def get_health(services: UseServices) -> Health:
    """200 once jobs can be submitted; 503 while the database is away. Needs no key."""
    queues = [worker.queue for worker in workers.alive(services.db)]
    return Health(
        training_workers=queues.count("training"),
        inference_workers=queues.count("inference"),
        needs_key=services.keyring.locked,
    )
