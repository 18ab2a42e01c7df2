"""Experiments, which run several seeds or a search; and comparisons."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack, cast

from pgengine_client.connection import Connection, path_of
from pgengine_client.errors import ExperimentFailed
from pgengine_client.resources import Comparison, Experiment


class ExperimentOptions(TypedDict, total=False):
    name: str | None
    seeds: int
    seed: int | None
    search: Mapping[str, Any] | None


class Experiments(Connection):
    def run_experiment(self, job: Mapping[str, Any], **options: Unpack[ExperimentOptions]) -> Experiment:
        """Submit an experiment and wait for it. Raises ExperimentFailed unless it succeeds."""
        experiment = self.wait_for_experiment(self.create_experiment({"job": job, **options})["id"])
        if experiment["status"] != "succeeded":
            raise ExperimentFailed(experiment)
        return experiment

    def create_experiment(self, request: Mapping[str, Any], *, idempotency_key: str | None = None) -> Experiment:
        """Submit a whole request and return at once."""
        return cast(Experiment, self._submit("/v1/experiments", request, idempotency_key))

    def experiment(self, experiment_id: str, *, wait: float = 0) -> Experiment:
        """As it is now, or once it has ended, if it does within `wait` seconds."""
        return cast(Experiment, self._send("GET", path_of("experiments", experiment_id), params={"wait": wait}).json())

    def experiments(self) -> Iterator[Experiment]:
        """Newest first, and without their trials."""
        return self._pages("/v1/experiments")

    def wait_for_experiment(self, experiment_id: str, timeout: float = math.inf) -> Experiment:
        """Once it has ended, however it did. Raises TimeoutError after `timeout` seconds."""
        return cast(Experiment, self._wait(path_of("experiments", experiment_id), timeout))

    def cancel_experiment(self, experiment_id: str) -> Experiment:
        return cast(Experiment, self._send("POST", path_of("experiments", experiment_id, "cancel")).json())

    def delete_experiment(self, experiment_id: str) -> None:
        """With its jobs."""
        self._send("DELETE", path_of("experiments", experiment_id), retry=False)

    def compare(self, a: str | Sequence[str], b: str | Sequence[str]) -> Comparison:
        """Each side is one or more ids of experiments or jobs."""
        return cast(Comparison, self._send("GET", "/v1/comparison", params={"a": a, "b": b}).json())
