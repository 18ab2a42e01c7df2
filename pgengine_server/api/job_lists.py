"""Lists of jobs."""

from typing import Annotated

from fastapi import APIRouter, Query

from pgengine_server.api.job_resources import Job, JobPage
from pgengine_server.api.resources import Cursor, Limit
from pgengine_server.api.services import UseServices
from pgengine_server.store import job_lists, jobs

router = APIRouter(tags=["jobs"])


@router.get("/v1/jobs")
def list_jobs(
    services: UseServices,
    status: Annotated[list[jobs.Status], Query(default_factory=list, max_length=10, description="May be repeated.")],
    kind: str | None = None,
    algorithm: str | None = None,
    environment: str | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> JobPage:
    """Newest first."""
    page = job_lists.page(
        services.db, limit=limit, cursor=cursor, status=status, kind=kind, algorithm=algorithm, environment=environment
    )
    return JobPage(data=[Job.of(job) for job in page.jobs], next_cursor=page.next_cursor)
