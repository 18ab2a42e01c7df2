"""One method per call of the HTTP API."""

import json
import math
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self, Unpack, cast
from urllib.parse import quote

import httpx

from pgengine_client.errors import ApiError, ClientError, JobFailed, Unreachable
from pgengine_client.resources import (
    AnalysisOptions,
    Answer,
    BatchAnswer,
    Checkpoint,
    CurvePoint,
    Dataset,
    DatasetOptions,
    Event,
    Job,
    JobOptions,
    Policy,
    QueryOptions,
    RecordOptions,
)

Environment = str | Mapping[str, Any] | None
_ENDED = ("succeeded", "failed", "cancelled")
_LONGEST_POLL = 20.0
_RETRY_PAUSE = 0.25


class Client:
    """A connection to a server: by default `PGENGINE_URL` or this machine, with the key in `PGENGINE_API_KEY`.

    When the connection breaks, calls that are safe to repeat are repeated for `patience` seconds, so that a restart
    of the server is not an error. A server that was never reached is an error at once.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, timeout: float = 120, patience: float = 30
    ) -> None:
        url = url or os.environ.get("PGENGINE_URL") or "http://127.0.0.1:8000"
        api_key = (api_key or os.environ.get("PGENGINE_API_KEY", "")).strip()
        # Checked here because the HTTP library's own complaint would quote the key.
        if not (api_key.isascii() and api_key.isprintable()):
            raise ClientError("the API key must be printable ASCII")
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=5))
        except httpx.InvalidURL as error:
            raise ClientError(f"the server's URL is not valid: {error}") from None
        if self._http.base_url.scheme not in ("http", "https"):
            raise ClientError("the server's URL must start with http:// or https://")
        self.url = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")
        self._patience = patience
        self._reached = False

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        return cast(Job, self._send("GET", _job(job_id)).json())

    def jobs(self, *, status: str | None = None, kind: str | None = None, page_size: int = 100) -> Iterator[Job]:
        """All jobs, newest first, fetched a page at a time."""
        return self._pages("/v1/jobs", status=status, kind=kind, limit=page_size)

    def wait(self, job_id: str, timeout: float = math.inf) -> Job:
        """The job once it has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_POLL)
            job: Job = self._send("GET", _job(job_id), params={"wait": seconds}).json()
            if job["status"] in _ENDED:
                return job
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{job_id} is still {job['status']} after {timeout:g} seconds")

    def cancel(self, job_id: str) -> Job:
        return cast(Job, self._send("POST", f"{_job(job_id)}/cancel", retry=False).json())

    def pause(self, job_id: str) -> Job:
        return cast(Job, self._send("POST", f"{_job(job_id)}/pause", retry=False).json())

    def resume(self, job_id: str, *, total_steps: int | None = None) -> Job:
        """Go on with a paused job or, given more `total_steps`, with a finished one."""
        return cast(Job, self._send("POST", f"{_job(job_id)}/resume", {"total_steps": total_steps}, retry=False).json())

    def delete(self, job_id: str) -> None:
        """Delete a job with its curves and checkpoints."""
        self._send("DELETE", _job(job_id), retry=False)

    def curves(self, job_id: str, *names: str, max_points: int | None = None) -> list[CurvePoint]:
        """The points of the named curves, or of all, by rising step."""
        return list(self._pages(f"{_job(job_id)}/curves", name=names, max_points=max_points))

    def curves_csv(self, job_id: str, *names: str, max_points: int | None = None) -> str:
        """The same as CSV."""
        params = {"name": names, "max_points": max_points, "format": "csv"}
        return self._send("GET", f"{_job(job_id)}/curves", params=params).text

    def events(self, job_id: str, *, after: int = 0) -> Iterator[Event]:
        """The job's events after the one with id `after`, live, until the job has ended. None is lost or repeated."""
        while True:
            headers = {"Last-Event-ID": str(after)}
            with closing(self._send("GET", f"{_job(job_id)}/events", headers=headers, stream=True)) as response:
                if response.status_code == httpx.codes.NO_CONTENT:
                    return
                try:
                    for event in _parse_events(response.iter_bytes()):
                        after = event.id
                        yield event
                except httpx.TransportError:
                    time.sleep(_RETRY_PAUSE)

    def checkpoints(self, job_id: str) -> list[Checkpoint]:
        return list(self._pages(f"{_job(job_id)}/checkpoints"))

    def policy(self, policy: str) -> Policy:
        """Here and below, `policy` is a checkpoint's id, or a job's for its best checkpoint so far."""
        return cast(Policy, self._send("GET", _policy(policy)).json())

    def act(self, policy: str, observation: Any, **options: Unpack[QueryOptions]) -> Answer:
        """The action for one observation: numbers, lists, dicts, or arrays of NumPy or torch."""
        return cast(Answer, self._query(policy, {"observation": observation, **options}))

    def act_batch(self, policy: str, observations: Any, **options: Unpack[QueryOptions]) -> BatchAnswer:
        """The actions for many observations."""
        return cast(BatchAnswer, self._query(policy, {"observations": observations, **options}))

    def download(self, policy: str, path: str | os.PathLike[str]) -> Path:
        """Save the policy's safetensors file. A download that breaks off leaves `path` as it was."""
        content = self._send("GET", f"{_policy(policy)}/file").content
        Path(path).write_bytes(content)
        return Path(path)

    def upload_dataset(self, path: str | os.PathLike[str], **options: Unpack[DatasetOptions]) -> Dataset:
        """Upload a CSV or JSON Lines file."""
        params = {name: _parameter(value) for name, value in options.items() if value is not None}
        content, headers = Path(path).read_bytes(), {"Content-Type": "application/octet-stream"}
        response = self._send("POST", "/v1/datasets", content, params=params, headers=headers, retry=False)
        return cast(Dataset, response.json())

    def datasets(self) -> Iterator[Dataset]:
        """All datasets, newest first."""
        return self._pages("/v1/datasets")

    def dataset(self, dataset_id: str) -> Dataset:
        return cast(Dataset, self._send("GET", _dataset(dataset_id)).json())

    def download_dataset(self, dataset_id: str, path: str | os.PathLike[str]) -> Path:
        """Save a dataset: as CSV if the name ends in .csv, else as JSON Lines."""
        params = {"format": "csv" if Path(path).suffix.lower() == ".csv" else "jsonl"}
        content = self._send("GET", f"{_dataset(dataset_id)}/file", params=params).content
        Path(path).write_bytes(content)
        return Path(path)

    def delete_dataset(self, dataset_id: str) -> None:
        """Jobs that learn from it are not harmed."""
        self._send("DELETE", _dataset(dataset_id), retry=False)

    def _succeed(self, job: Job) -> Job:
        job = self.wait(job["id"])
        if job["status"] != "succeeded":
            raise JobFailed(job)
        return job

    def _query(self, policy: str, query: Mapping[str, Any]) -> Any:
        return self._send("POST", f"{_policy(policy)}/act", query).json()

    def _pages(self, path: str, **params: Any) -> Iterator[Any]:
        while True:
            page = self._send("GET", path, params=params).json()
            yield from page["data"]
            if page["next_cursor"] is None:
                return
            params["cursor"] = page["next_cursor"]

    def _send(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | bytes | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        retry: bool = True,
        stream: bool = False,
    ) -> httpx.Response:
        # NaN is sent as it is, so that the server names the field that holds it.
        content = body if isinstance(body, bytes | None) else json.dumps(body, default=_plain)
        request = self._http.build_request(
            method,
            path,
            content=content,
            params={name: value for name, value in (params or {}).items() if value is not None},
            headers={"Content-Type": "application/json", **(headers or {})},
        )
        deadline = math.inf
        while True:
            failure: ClientError
            try:
                response = self._http.send(request, stream=stream)
                self._reached = True
                if response.is_success:
                    return response
                response.read()
                failure, may_pass = ApiError(response), method == "GET" and response.status_code in (502, 503, 504)
            except httpx.TransportError as error:
                failure = Unreachable(f"no answer from {self.url}: {error}")
                may_pass = self._reached or not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            deadline = min(deadline, time.monotonic() + self._patience)
            if not (retry and may_pass and time.monotonic() < deadline):
                raise failure
            time.sleep(_RETRY_PAUSE)


def _job(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"


def _policy(policy: str) -> str:
    return f"/v1/policies/{quote(policy, safe='')}"


def _dataset(dataset_id: str) -> str:
    return f"/v1/datasets/{quote(dataset_id, safe='')}"


def _parameter(value: Any) -> str:
    if isinstance(value, Mapping):
        return json.dumps(value, default=_plain)
    return value if isinstance(value, str) else ",".join(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


def _parse_events(chunks: Iterable[bytes]) -> Iterator[Event]:
    # Split as bytes: the lines of decoded text would also break at separators such as U+2028 inside the data.
    pending = b""
    for chunk in chunks:
        *blocks, pending = (pending + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
            if b"data" in fields:
                yield Event(int(fields[b"id"]), fields[b"event"].decode(), json.loads(fields[b"data"]))
