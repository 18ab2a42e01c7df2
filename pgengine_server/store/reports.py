"""What a job's trainer is given, and what it reports for its lease to write."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pgengine_server.store.blobs import Blob

Point = tuple[str, int, float, float | None]
"""Name, step, Unix time, value."""


class Failure(NamedTuple):
    code: str
    message: str
    step: int | None = None
    """The job's last recorded step, if not given."""
    retry: bool = True


class NewCheckpoint(NamedTuple):
    step: int
    details: dict[str, Any]
    """info, evaluation, greedy, sampled, confirmed and samples."""
    digest: str
    """Of the policy's content."""
    policy: Blob


class Inputs(NamedTuple):
    spec: dict[str, Any]
    files: dict[str, Blob]
    """Those of state, policy and dataset that the job has."""


@dataclass
class Progress:
    """What a trainer has done since its last report. `state`, if there, is its state at `steps`."""

    steps: int
    reproducible: bool = True
    backend: str | None = None
    points: list[Point] = field(default_factory=list)
    checkpoints: list[NewCheckpoint] = field(default_factory=list)
    state: Blob | None = None
    """Read after the checkpoints' policies, in their order."""
    reached: bool = False
    """Whether the job ends early, at its target score."""
    unfinished: bool = False
    """Whether the trainer has work left, as an evaluation may be even after the last step."""
    chunks: int = 0
    """How many chunks from simulators the trainer has taken."""
    result: dict[str, Any] | None = None
    """This or `dataset` ends a job that makes no policy, in place of a last state."""
    dataset: bytes | None = None
    dataset_info: dict[str, Any] = field(default_factory=dict)
