"""Lists of jobs."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from pgengine_server.api.job_resources import Job
from pgengine_server.api.resources import Cursor, Limit, Page, Resource
from pgengine_server.api.services import UseServices
from pgengine_server.store import curves, job_lists, jobs

router = APIRouter(tags=["jobs"])


class Sparkline(Resource):
    name: str
    """The curve that it sketches."""
    steps: list[int]
    values: list[float | None]


class JobList(Page[Job]):
    counts: dict[jobs.Status, int] | None = None
    """If asked for: how many jobs in each status pass the other filters."""
    sparklines: dict[str, Sparkline] | None = None
    """If asked for: up to 40 points of the main curve, by job id, for the jobs of this page that have one."""


@router.get("/v1/jobs")
def list_jobs(
    services: UseServices,
    status: Annotated[list[jobs.Status], Query(default_factory=list, max_length=10, description="May be repeated.")],
    ids: Annotated[list[str], Query(alias="id", default_factory=list, max_length=200, description="May be repeated.")],
    q: Annotated[
        str, Query(max_length=200, description="Words in the name, environment or algorithm, or the start of an id.")
    ] = "",
    kind: str | None = None,
    algorithm: str | None = None,
    environment: str | None = None,
    experiment_id: str | None = None,
    sort: job_lists.Sort = "created",
    order: Annotated[job_lists.Order, Query(description="Nulls come last either way.")] = "desc",
    counts: bool = False,
    sparklines: bool = False,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> JobList:
    """Newest first, unless sorted otherwise."""
    db = services.db
    filters: dict[str, Any] = {"q": q, "ids": ids, "kind": kind, "algorithm": algorithm}
    filters |= {"environment": environment, "experiment_id": experiment_id}
    page = job_lists.page(db, limit=limit, cursor=cursor, sort=sort, order=order, status=status, **filters)
    return JobList.model_validate(
        {
            "data": [Job.of(job) for job in page.data],
            "next_cursor": page.next_cursor,
            "counts": job_lists.counts(db, **filters) if counts else None,
            "sparklines": curves.sparklines(db, [job.id for job in page.data]) if sparklines else None,
        }
    )
