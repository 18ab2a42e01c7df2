"""Submitting, steering and watching jobs."""

import json
import math
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, Unpack, cast

import httpx

from pgengine_client.connection import RETRY_PAUSE, Connection, path_of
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

Environment = str | Mapping[str, Any] | None
_ENDED = ("succeeded", "failed", "cancelled")
_LONGEST_POLL = 20.0


class Jobs(Connection):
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

    def jobs(self, *, status: str | None = None, kind: str | None = None, page_size: int = 100) -> Iterator[Job]:
        """All jobs, newest first, fetched a page at a time."""
        return self._pages("/v1/jobs", status=status, kind=kind, limit=page_size)

    def wait(self, job_id: str, timeout: float = math.inf) -> Job:
        """The job once it has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_POLL)
            job: Job = self._send("GET", path_of("jobs", job_id), params={"wait": seconds}).json()
            if job["status"] in _ENDED:
                return job
            if time.monotonic() >= deadline:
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

    def curves(self, job_id: str, *names: str, max_points: int | None = None) -> list[CurvePoint]:
        """The points of the named curves, or of all, by rising step."""
        return list(self._pages(path_of("jobs", job_id, "curves"), name=names, max_points=max_points))

    def curves_csv(self, job_id: str, *names: str, max_points: int | None = None) -> str:
        """The same as CSV."""
        params = {"name": names, "max_points": max_points, "format": "csv"}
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
                    for event in _parse_events(response.iter_bytes()):
                        after = event.id
                        yield event
                except httpx.TransportError:
                    time.sleep(RETRY_PAUSE)

    def checkpoints(self, job_id: str) -> list[Checkpoint]:
        return list(self._pages(path_of("jobs", job_id, "checkpoints")))

    def _succeed(self, job: Job) -> Job:
        job = self.wait(job["id"])
        if job["status"] != "succeeded":
            raise JobFailed(job)
        return job


def _parse_events(chunks: Iterable[bytes]) -> Iterator[Event]:
    # Split as bytes: the lines of decoded text would also break at separators such as U+2028 inside the data.
    pending = b""
    for chunk in chunks:
        *blocks, pending = (pending + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
            if b"data" in fields:
                yield Event(int(fields[b"id"]), fields[b"event"].decode(), json.loads(fields[b"data"]))
