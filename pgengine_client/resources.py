"""The shapes of what is sent and received. Apart from Event they are plain dicts, as in the HTTP API."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypedDict


class JobOptions(TypedDict, total=False):
    name: str | None
    hyperparameters: Mapping[str, Any]
    total_steps: int | None
    seed: int | None
    eval_freq: int | None
    log_freq: int | None
    n_eval_episodes: int
    eval_max_steps: int


class QueryOptions(TypedDict, total=False):
    deterministic: bool | None
    seed: int | None
    action_mask: Any
    state: Any


class Evaluation(TypedDict):
    metric: str
    score: float
    mean_return: float
    std_return: float
    mean_length: float
    episodes: int
    deterministic: bool
    cut_off: int


class Job(TypedDict):
    id: str
    kind: str
    name: str | None
    status: Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
    status_reason: str | None
    error: dict[str, Any] | None
    steps: int
    total_steps: int
    policy_id: str | None
    evaluation: Evaluation | None
    environment: dict[str, Any] | None
    algorithm: str | None
    hyperparameters: dict[str, Any]
    seed: int
    eval_freq: int
    log_freq: int
    n_eval_episodes: int
    eval_max_steps: int
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    reproducible: bool
    backend: str | None
    created_at: str
    started_at: str | None
    finished_at: str | None


class CurvePoint(TypedDict):
    name: str
    step: int
    time: str
    value: float | None


class Event(NamedTuple):
    """`type` is status, metrics, checkpoint or rewind."""

    id: int
    type: str
    data: dict[str, Any]


class Checkpoint(TypedDict):
    id: str
    job_id: str
    step: int
    size: int
    evaluation: Evaluation | None
    greedy: Evaluation | None
    sampled: Evaluation | None
    created_at: str


class Policy(Checkpoint):
    algorithm: str
    environment: str
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    network: dict[str, Any]
    deterministic: bool


class Answer(TypedDict):
    action: Any
    log_prob: float | None
    probabilities: list[float] | None
    deterministic: bool
    policy_id: str


class BatchAnswer(TypedDict):
    actions: list[Any]
    log_probs: list[float] | None
    probabilities: list[list[float]] | None
    deterministic: bool
    policy_id: str
