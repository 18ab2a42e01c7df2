"""Following all jobs, and looking closer at one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, cast

from pgengine_client.connection import Connection, path_of
from pgengine_client.resources import CurvePoint, Event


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
        for _, kind, data in self._stream("/v1/events", ""):
            yield Change(kind, data)

    def events(self, job_id: str, *, after: int = 0) -> Iterator[Event]:
        """The job's events after the one with id `after`, live, until the job has ended. None is lost or repeated."""
        for event_id, kind, data in self._stream(path_of("jobs", job_id, "events"), str(after)):
            yield Event(int(event_id), kind, data)

    def curves(self, job_id: str, *names: str, **part: Unpack[CurveRange]) -> list[CurvePoint]:
        """The points of the named curves, or of all, by rising step."""
        return list(self._pages(path_of("jobs", job_id, "curves"), name=names, **part))

    def curves_csv(self, job_id: str, *names: str, **part: Unpack[CurveRange]) -> str:
        """The same as CSV."""
        params = {"name": names, "format": "csv", **part}
        return self._send("GET", path_of("jobs", job_id, "curves"), params=params).text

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
