"""The shapes of what is sent and received. Apart from Event they are plain dicts, as in the HTTP API."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict


class JobOptions(TypedDict, total=False):
    name: str | None
    dataset: str | None
    init_from: str | None
    hyperparameters: Mapping[str, Any]
    total_steps: int | None
    seed: int | None
    target_score: float | None
    eval_freq: int | None
    log_freq: int | None
    n_eval_episodes: int
    eval_max_steps: int


class RecordOptions(TypedDict, total=False):
    name: str | None
    total_steps: int
    deterministic: bool | None
    seed: int | None


class AnalysisOptions(TypedDict, total=False):
    name: str | None
    seed: int | None
    gamma: float
    batch_episodes: int
    estimates: int
    lambdas: Sequence[float]
    epsilon: float
    critic_batches: int
    reference_batches: int
    max_steps: int


class DatasetOptions(TypedDict, total=False):
    name: str | None
    observation: str | Sequence[str] | None
    action: str | Sequence[str] | None
    prompt: str | None
    reference: str | None
    observation_space: str | Mapping[str, Any] | None
    action_space: str | Mapping[str, Any] | None
    decimal: str | None
    encoding: str | None


class QueryOptions(TypedDict, total=False):
    deterministic: bool | None
    seed: int | None
    action_mask: Any
    state: Any
    agent: str | None
    episode: str | Sequence[str | None] | None


class Evaluation(TypedDict):
    metric: str
    score: float
    average_value: float | None
    mean_return: float | None
    std_return: float | None
    mean_length: float | None
    episodes: int
    deterministic: bool
    cut_off: int
    kl: float | None
    rewards: dict[str, float] | None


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
    experiment_id: str | None
    evaluation: Evaluation | None
    environment: dict[str, Any] | None
    algorithm: str | None
    seed: int
    observation_space: dict[str, Any] | None
    action_space: dict[str, Any] | None
    reproducible: bool
    backend: str | None
    created_at: str
    started_at: str | None
    finished_at: str | None
    # Of training
    dataset: NotRequired[str | None]
    init_from: NotRequired[str | None]
    hyperparameters: NotRequired[dict[str, Any]]
    target_score: NotRequired[float | None]
    eval_freq: NotRequired[int]
    log_freq: NotRequired[int]
    n_eval_episodes: NotRequired[int]
    eval_max_steps: NotRequired[int]
    # Of recording and analysis, which also show the rest of their requests
    policy: NotRequired[str | None]
    dataset_id: NotRequired[str | None]
    result: NotRequired[dict[str, Any] | None]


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


class Dataset(TypedDict):
    id: str
    name: str | None
    job_id: str | None
    rows: int
    size: int
    type: Literal["demonstrations", "prompts"]
    ignored_columns: list[str]
    created_at: str
    # Of demonstrations
    observation_space: NotRequired[dict[str, Any]]
    action_space: NotRequired[dict[str, Any]]
    observation_columns: NotRequired[list[str]]
    action_columns: NotRequired[list[str]]
    extra_columns: NotRequired[list[str]]
    log: NotRequired[dict[str, Any] | None]
    # Of prompts
    prompt_column: NotRequired[str]
    reference_column: NotRequired[str | None]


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
    job_id: str | None
    step: int
    size: int
    evaluation: Evaluation | None
    greedy: Evaluation | None
    sampled: Evaluation | None
    samples: list[dict[str, Any]] | None
    pruned: bool
    created_at: str


class Policy(Checkpoint):
    type: Literal["control", "text"]
    algorithm: str
    network: dict[str, Any]
    deterministic: bool
    # Of control
    name: NotRequired[str | None]
    environment: NotRequired[str | None]
    observation_space: NotRequired[dict[str, Any]]
    action_space: NotRequired[dict[str, Any]]
    frames: NotRequired[int]
    masked: NotRequired[bool]
    # Of text
    sampling: NotRequired[dict[str, Any]]


class Answer(TypedDict):
    action: Any
    log_prob: float | None
    probabilities: list[float] | None
    deterministic: bool
    state: NotRequired[str]
    decision_id: NotRequired[str]
    propensity: NotRequired[float]
    policy_id: str


class BatchAnswer(TypedDict):
    actions: list[Any]
    log_probs: list[float | None]
    probabilities: list[list[float]] | None
    deterministic: bool
    state: NotRequired[list[str]]
    decision_ids: NotRequired[list[str]]
    propensities: NotRequired[list[float]]
    policy_ids: NotRequired[list[str]]
    policy_id: str
