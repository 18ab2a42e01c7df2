"""A job's checkpoints."""

from datetime import datetime

from fastapi import APIRouter

from pgengine.results import Evaluation, Sample
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Cursor, Limit, Page, Resource
from pgengine_server.api.services import UseServices
from pgengine_server.store import checkpoints

router = APIRouter(tags=["jobs"])


class Checkpoint(Resource):
    id: str
    job_id: str | None
    """Null for a policy that no job made."""
    step: int
    size: int
    """Of the policy's file, in bytes."""
    evaluation: Evaluation | None
    """The better of `greedy` and `sampled`."""
    greedy: Evaluation | None
    """Null with remote simulators, which only sample."""
    sampled: Evaluation | None
    samples: list[Sample] | None
    """A language model's texts for the same few held-out prompts, greedy and sampled."""
    pruned: bool
    """Whether its file has been deleted to save room, so that it no longer answers."""
    created_at: datetime


class CheckpointPage(Page[Checkpoint]):
    pass


@router.get("/v1/jobs/{job_id}/checkpoints", responses=documented(404))
def list_checkpoints(job_id: str, services: UseServices, limit: Limit = 1000, cursor: Cursor = None) -> CheckpointPage:
    """By rising step."""
    page = checkpoints.page(services.db, job_id, limit=limit, cursor=cursor)
    return CheckpointPage.model_validate(page)
