"""What a call can raise."""

from typing import Any

import httpx

from pgengine_client.resources import Job


class ClientError(Exception):
    """The base of this package's errors."""


class Unreachable(ClientError):
    """The server gave no answer."""


class ApiError(ClientError):
    """The server refused. `field` and `suggestion` are those of the first of `errors`."""

    def __init__(self, response: httpx.Response) -> None:
        # A proxy in between answers in its own format.
        is_problem = response.headers.get("content-type") == "application/problem+json"
        problem = response.json() if is_problem else {}
        self.status = response.status_code
        self.title: str = problem.get("title", response.reason_phrase)
        self.detail: str = problem.get("detail", f"the server answered {self.status} {self.title}")
        self.field: str | None = problem.get("field")
        self.suggestion: str | None = problem.get("suggestion")
        self.errors: list[dict[str, Any]] = problem.get("errors", [])
        super().__init__(self.detail)


class JobFailed(ClientError):
    """A job ended without succeeding."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        error = self.job["error"]
        return f"{self.job['id']} failed: {error['message']}" if error else f"{self.job['id']} was {self.job['status']}"
