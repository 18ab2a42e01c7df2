"""What a call can raise."""

from typing import Any

from pgengine_client.resources import Experiment, Job


class ClientError(Exception):
    """The base of this package's errors."""


class Unreachable(ClientError):
    """The server gave no answer."""


class ApiError(ClientError):
    """The server refused. `field` and `suggestion` are those of the first of `errors`."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        super().__init__(status, problem)  # so that it can be pickled, as a process pool does
        self.status = status
        self.title: str = problem["title"]
        self.detail: str = problem["detail"]
        self.field: str | None = problem.get("field")
        self.suggestion: str | None = problem.get("suggestion")
        self.errors: list[dict[str, Any]] = problem.get("errors", [])

    def __str__(self) -> str:
        return self.detail


class JobFailed(ClientError):
    """A job ended without succeeding."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        error = self.job["error"]
        return f"{self.job['id']} failed: {error['message']}" if error else f"{self.job['id']} was {self.job['status']}"


class ExperimentFailed(ClientError):
    """An experiment ended without succeeding."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.experiment = experiment

    def __str__(self) -> str:
        experiment_id, error = self.experiment["id"], self.experiment["error"]
        return f"{experiment_id} failed: {error}" if error else f"{experiment_id} was {self.experiment['status']}"
