"""Experiments, which run several seeds or a search; and comparisons."""

import math
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, cast

from pgengine_client.connection import Connection, path_of
from pgengine_client.errors import ClientError
from pgengine_client.waiting import polls


class ExperimentOptions(TypedDict, total=False):
    name: str | None
    seeds: int
    seed: int | None
    search: Mapping[str, Any] | None


class Summary(TypedDict):
    metric: str
    runs: int
    left_out: int
    scores: list[float]
    iqm: float
    mean: float
    interval: list[float] | None
    note: str | None


class Comparison(TypedDict):
    a: Summary
    b: Summary
    difference: float
    interval: list[float] | None
    verdict: Literal["a_better", "b_better", "within_noise", "too_few_runs"]
    message: str


class Experiment(TypedDict):
    id: str
    name: str | None
    status: Literal["running", "succeeded", "failed", "cancelled"]
    error: str | None
    environment: str | None
    algorithm: str
    job: dict[str, Any]
    seeds: int
    seed: int
    search: dict[str, Any] | None
    progress: dict[str, int]
    trials: list[dict[str, Any]] | None
    winner: dict[str, Any] | None
    result: Summary | None
    created_at: str
    finished_at: str | None


class ExperimentFailed(ClientError):
    """An experiment ended without succeeding."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.experiment = experiment

    def __str__(self) -> str:
        experiment_id, error = self.experiment["id"], self.experiment["error"]
        return f"{experiment_id} failed: {error}" if error else f"{experiment_id} was {self.experiment['status']}"


class Experiments(Connection):
    def run_experiment(self, job: Mapping[str, Any], **options: Unpack[ExperimentOptions]) -> Experiment:
        """Submit an experiment and wait for it. Raises ExperimentFailed unless it succeeds."""
        experiment = self.wait_for_experiment(self.create_experiment({"job": job, **options})["id"])
        if experiment["status"] != "succeeded":
            raise ExperimentFailed(experiment)
        return experiment

    def create_experiment(self, request: Mapping[str, Any], *, idempotency_key: str | None = None) -> Experiment:
        """Submit a whole request and return at once."""
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return cast(Experiment, self._send("POST", "/v1/experiments", request, headers=headers).json())

    def experiment(self, experiment_id: str, *, wait: float = 0) -> Experiment:
        """As it is now, or once it has ended, if it does within `wait` seconds."""
        return cast(Experiment, self._send("GET", path_of("experiments", experiment_id), params={"wait": wait}).json())

    def experiments(self) -> Iterator[Experiment]:
        """Newest first, and without their trials."""
        return self._pages("/v1/experiments")

    def wait_for_experiment(self, experiment_id: str, timeout: float = math.inf) -> Experiment:
        """Once it has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        for seconds in polls(timeout):
            experiment = self.experiment(experiment_id, wait=seconds)
            if experiment["status"] != "running":
                return experiment
        raise TimeoutError(f"{experiment_id} is still running after {timeout:g} seconds")

    def cancel_experiment(self, experiment_id: str) -> Experiment:
        return cast(Experiment, self._send("POST", path_of("experiments", experiment_id, "cancel")).json())

    def delete_experiment(self, experiment_id: str) -> None:
        """With its jobs."""
        self._send("DELETE", path_of("experiments", experiment_id), retry=False)

    def compare(self, a: str | Sequence[str], b: str | Sequence[str]) -> Comparison:
        """Each side is one or more ids of experiments or jobs."""
        return cast(Comparison, self._send("GET", "/v1/comparison", params={"a": a, "b": b}).json())
