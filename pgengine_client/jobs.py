"""Submitting, steering and watching jobs."""

import math
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypedDict, Unpack, cast

import httpx

from pgengine_client.connection import RETRY_PAUSE, path_of
from pgengine_client.errors import JobFailed
from pgengine_client.resources import (
    AnalysisOptions,
    Checkpoint,
    CurvePoint,
    Event,
    Job,
    JobOptions,
    RecordOptions,
)
from pgengine_client.streams import parse_events
from pgengine_client.waiting import polls
from pgengine_client.watching import CurveRange, Watching

Environment = str | Mapping[str, Any] | None
_ENDED = ("succeeded", "failed", "cancelled")


class JobFilter(TypedDict, total=False):
    q: str | None
    """Words in the name, environment or algorithm."""
    id: Sequence[str] | None
    status: str | Sequence[str] | None
    kind: str | None
    algorithm: str | None
    environment: str | None
    experiment_id: str | None


class Jobs(Watching):
    def algorithms(self) -> list[dict[str, Any]]:
        """The algorithms, each with the JSON Schema of its hyperparameters."""
        return list(self._pages("/v1/algorithms"))

    def environments(self) -> list[dict[str, Any]]:
        """The environments, each with its spaces and the algorithms that fit it."""
        return list(self._pages("/v1/environments"))

    def train(self, environment: Environment, algorithm: str, **options: Unpack[JobOptions]) -> Job:
        """Submit a job and wait for it. Raises JobFailed unless it succeeds, as `record` and `analyze` do."""
        return self._succeed(self.submit(environment, algorithm, **options))

    def record(self, policy: str, environment: Environment = None, **options: Unpack[RecordOptions]) -> Job:
        """Play a policy, by default where it was trained. The job's `dataset_id` names what was recorded."""
        return self._succeed(self.create({"kind": "record", "policy": policy, "environment": environment, **options}))

    def analyze(
        self, policy: str | None = None, environment: Environment = None, **options: Unpack[AnalysisOptions]
    ) -> Job:
        """Compare estimators of the policy's gradient. The job has the `result`."""
        request = {"kind": "gradient_analysis", "policy": policy, "environment": environment, **options}
        return self._succeed(self.create(request))

    def submit(self, environment: Environment, algorithm: str, **options: Unpack[JobOptions]) -> Job:
        """Submit a job and return at once."""
        return self.create({"environment": environment, "algorithm": algorithm, **options})

    def create(self, request: Mapping[str, Any], *, idempotency_key: str | None = None) -> Job:
        """Submit a whole request. Calls with the same `idempotency_key` make one job; retries share one anyway."""
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return cast(Job, self._send("POST", "/v1/jobs", request, headers=headers).json())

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
        for seconds in polls(timeout):
            job: Job = self._send("GET", path_of("jobs", job_id), params={"wait": seconds}).json()
            if job["status"] in _ENDED:
                return job
        raise TimeoutError(f"{job_id} is still {job['status']} after {timeout:g} seconds")

    def cancel(self, job_id: str) -> Job:
        return cast(Job, self._send("POST", path_of("jobs", job_id, "cancel"), retry=False).json())

    def pause(self, job_id: str) -> Job:
        return cast(Job, self._send("POST", path_of("jobs", job_id, "pause"), retry=False).json())

    def resume(self, job_id: str, *, total_steps: int | None = None) -> Job:
        """Go on with a paused job or, given more `total_steps`, with a finished one."""
        return cast(
            Job, self._send("POST", path_of("jobs", job_id, "resume"), {"total_steps": total_steps}, retry=False).json()
        )

    def delete(self, job_id: str) -> None:
        """Delete a job with its curves and checkpoints."""
        self._send("DELETE", path_of("jobs", job_id), retry=False)

    def curves(self, job_id: str, *names: str, **part: Unpack[CurveRange]) -> list[CurvePoint]:
        """The points of the named curves, or of all, by rising step."""
        return list(self._pages(path_of("jobs", job_id, "curves"), name=names, **part))

    def curves_csv(self, job_id: str, *names: str, **part: Unpack[CurveRange]) -> str:
        """The same as CSV."""
        params = {"name": names, "format": "csv", **part}
        return self._send("GET", path_of("jobs", job_id, "curves"), params=params).text

    def events(self, job_id: str, *, after: int = 0) -> Iterator[Event]:
        """The job's events after the one with id `after`, live, until the job has ended. None is lost or repeated."""
        while True:
            headers = {"Last-Event-ID": str(after)}
            with closing(
                self._send("GET", path_of("jobs", job_id, "events"), headers=headers, stream=True)
            ) as response:
                if response.status_code == httpx.codes.NO_CONTENT:
                    return
                try:
                    for event_id, kind, data in parse_events(response.iter_bytes()):
                        after = int(event_id)
                        yield Event(after, kind, data)
                except httpx.TransportError:
                    time.sleep(RETRY_PAUSE)

    def checkpoints(self, job_id: str) -> list[Checkpoint]:
        return list(self._pages(path_of("jobs", job_id, "checkpoints")))

    def _succeed(self, job: Job) -> Job:
        job = self.wait(job["id"])
        if job["status"] != "succeeded":
            raise JobFailed(job)
        return job
