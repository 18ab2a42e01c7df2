"""Following all jobs, and looking closer at one."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, cast

import httpx

from pgengine_client.connection import RETRY_PAUSE, Connection, path_of
from pgengine_client.streams import parse_events


class CurveRange(TypedDict, total=False):
    max_points: int | None
    min_step: int | None
    max_step: int | None


class PlayOptions(TypedDict, total=False):
    environment: str | Mapping[str, Any] | None
    seed: int | None
    deterministic: bool | None
    max_steps: int
    render: bool


class Finding(TypedDict):
    code: str
    severity: Literal["error", "warning", "info"]
    title: str
    detail: str
    advice: str
    curves: list[str]


class Change(NamedTuple):
    """`type` is job (with the job as `data`), deleted, or reset: list the jobs now."""

    type: str
    data: dict[str, Any]


class Watching(Connection):
    def changes(self) -> Iterator[Change]:
        """What happens to any job from now on, without end. States may be skipped, but never a job's latest."""
        last = ""
        while True:
            with closing(self._send("GET", "/v1/events", headers={"Last-Event-ID": last}, stream=True)) as response:
                try:
                    for event_id, kind, data in parse_events(response.iter_bytes()):
                        last = event_id or last
                        yield Change(kind, data)
                except httpx.TransportError:
                    time.sleep(RETRY_PAUSE)

    def curve_names(self, job_id: str) -> list[dict[str, Any]]:
        """Each curve's `name`, `points`, `last_step` and `last_value`."""
        return list(self._pages(path_of("jobs", job_id, "curves", "names")))

    def save_curves(
        self,
        job_ids: str | Sequence[str],
        path: str | os.PathLike[str],
        *names: str,
        format: Literal["csv", "tensorboard"] = "csv",
        **part: Unpack[CurveRange],
    ) -> Path:
        """Up to 100 jobs' curves as one CSV file, or as a zip archive of runs for TensorBoard."""
        return self._save("/v1/curves", path, job=job_ids, name=names, format=format, **part)

    def findings(self, job_id: str) -> list[Finding]:
        """What the job's curves, or its failure, say in plain words; worst first."""
        return list(self._pages(path_of("jobs", job_id, "findings")))

    def play(self, policy: str, **options: Unpack[PlayOptions]) -> dict[str, Any]:
        """One episode, with its `steps` and, if the environment draws, its `frames`."""
        return cast(dict[str, Any], self._send("POST", path_of("policies", policy, "play"), options).json())

    def policy_table(self, policy: str) -> dict[str, Any]:
        """On a finite problem, the probabilities for each observation beside the best ones."""
        return cast(dict[str, Any], self._send("GET", path_of("policies", policy, "table")).json())
