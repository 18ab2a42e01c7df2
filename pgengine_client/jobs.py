"""Submitting and steering jobs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack, cast

from pgengine_client.connection import Connection, path_of
from pgengine_client.errors import JobFailed
from pgengine_client.resources import AnalysisOptions, Checkpoint, Job, JobOptions, RecordOptions

Environment = str | Mapping[str, Any] | None


class JobFilter(TypedDict, total=False):
    q: str | None
    """Words in the name, environment or algorithm."""
    id: Sequence[str] | None
    status: str | Sequence[str] | None
    kind: str | None
    algorithm: str | None
    environment: str | None
    experiment_id: str | None


class Jobs(Connection):
    def algorithms(self) -> list[dict[str, Any]]:
        """The algorithms, each with the JSON Schema of its hyperparameters."""
        return list(self._pages("/v1/algorithms"))

    def environments(self) -> list[dict[str, Any]]:
        """The environments, each with its spaces and the algorithms that fit it."""
        return list(self._pages("/v1/environments"))

    def train(self, environment: Environment, algorithm: str, **options: Unpack[JobOptions]) -> Job:
        """Submit a job and wait for it. Raises JobFailed unless it succeeds, as `record` and `analyze` do."""
        return self._succeed(self.submit(environment, algorithm, **options)["id"])

    def record(self, policy: str, environment: Environment = None, **options: Unpack[RecordOptions]) -> Job:
        """Play a policy, by default where it was trained. The job's `dataset_id` names what was recorded."""
        request = {"kind": "record", "policy": policy, "environment": environment, **options}
        return self._succeed(self.create(request)["id"])

    def analyze(
        self, policy: str | None = None, environment: Environment = None, **options: Unpack[AnalysisOptions]
    ) -> Job:
        """Compare estimators of the policy's gradient. The job has the `result`."""
        request = {"kind": "gradient_analysis", "policy": policy, "environment": environment, **options}
        return self._succeed(self.create(request)["id"])

    def submit(self, environment: Environment, algorithm: str, **options: Unpack[JobOptions]) -> Job:
        """Submit a job and return at once."""
        return self.create({"environment": environment, "algorithm": algorithm, **options})

    def create(self, request: Mapping[str, Any], *, idempotency_key: str | None = None) -> Job:
        """Submit a whole request. Calls with the same `idempotency_key` make one job; retries share one anyway."""
        return cast(Job, self._submit("/v1/jobs", request, idempotency_key))

    def job(self, job_id: str) -> Job:
        return cast(Job, self._send("GET", path_of("jobs", job_id)).json())

    def jobs(
        self, *, sort: str = "created", order: str = "desc", page_size: int = 100, **only: Unpack[JobFilter]
    ) -> Iterator[Job]:
        """All jobs that match, newest first unless sorted otherwise, fetched a page at a time."""
        if only.get("id") is not None and not only["id"]:  # to the server, no id is no filter
            return iter(())
        return self._pages("/v1/jobs", sort=sort, order=order, limit=page_size, **only)

    def wait(self, job_id: str, timeout: float = math.inf) -> Job:
        """The job once it has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        return cast(Job, self._wait(path_of("jobs", job_id), timeout))

    def cancel(self, job_id: str) -> Job:
        return self._steer(job_id, "cancel")

    def pause(self, job_id: str) -> Job:
        return self._steer(job_id, "pause")

    def resume(self, job_id: str, *, total_steps: int | None = None) -> Job:
        """Go on with a paused job or, given more `total_steps`, with a finished one."""
        return self._steer(job_id, "resume", {"total_steps": total_steps})

    def delete(self, job_id: str) -> None:
        """Delete a job with its curves and checkpoints."""
        self._send("DELETE", path_of("jobs", job_id), retry=False)

    def checkpoints(self, job_id: str) -> list[Checkpoint]:
        return list(self._pages(path_of("jobs", job_id, "checkpoints")))

    def _steer(self, job_id: str, verb: str, body: Mapping[str, Any] | None = None) -> Job:
        return cast(Job, self._send("POST", path_of("jobs", job_id, verb), body, retry=False).json())

    def _succeed(self, job_id: str) -> Job:
        job = self.wait(job_id)
        if job["status"] != "succeeded":
            raise JobFailed(job)
        return job
