"""What a job's curves say, in plain words."""

from collections import defaultdict

from fastapi import APIRouter

from pgengine import findings
from pgengine.findings import Finding
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Page
from pgengine_server.api.services import UseServices
from pgengine_server.store import curves, jobs

router = APIRouter(tags=["jobs"])


class FindingList(Page[Finding]):
    pass


@router.get("/v1/jobs/{job_id}/findings", responses=documented(404))
def list_findings(job_id: str, services: UseServices) -> FindingList:
    """Why the job failed, then what its curves show, each with what to try. Worst first."""
    job = jobs.get(services.db, job_id)
    found = [findings.of_failure(job.error["code"], job.error["message"])] if job.error else []
    if job.kind == "train":
        values = defaultdict(list)
        for point in curves.read(services.db, job_id, findings.CURVES, max_points=200):
            values[point.name].append(point.value)
        found += findings.of_training(job.spec, job.steps, values)
    return FindingList(data=found)
