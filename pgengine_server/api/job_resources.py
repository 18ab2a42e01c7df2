"""A job as the API shows it."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, RootModel

from pgengine.analysis.spec import AnalysisResult, AnalysisSpec
from pgengine.datasets.recording import RecordSpec
from pgengine.decisions.estimate import EstimateSpec
from pgengine.decisions.estimators import EstimateResult
from pgengine.remote.environment import RemoteEnvironment
from pgengine.results import Evaluation
from pgengine.spaces import Space
from pgengine.text.environment import TextEnvironment
from pgengine_server.api.resources import Resource
from pgengine_server.store import jobs


class JobError(Resource):
    code: str
    message: str
    step: int | None


class JobEnvironment(Resource, extra="forbid"):
    type: Literal["registered"]
    id: str
    kwargs: dict[str, Any] | None
    """Null if they take over 16 KiB; `GET /v1/jobs/{id}/environment` has them."""
    max_episode_steps: int | None


class _Job(Resource):
    id: str
    name: str | None
    status: jobs.Status
    status_reason: str | None
    """Why it waits or is being retried."""
    error: JobError | None
    steps: int
    """Transitions so far, over all environments; for text, tokens; for an analysis, episodes."""
    total_steps: int
    policy_id: str | None
    """The best checkpoint so far."""
    evaluation: Evaluation | None
    """That checkpoint, on episodes that played no part in picking it."""
    environment: JobEnvironment | RemoteEnvironment | TextEnvironment | None
    algorithm: str | None
    experiment_id: str | None
    seed: int
    reproducible: bool
    """Whether the same request and seed give the same weights."""
    backend: str | None
    """What runs the networks: `kernels` or `torch`."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class TrainJob(_Job):
    kind: Literal["train"]
    observation_space: Space | None
    """Null for text, as is the action space."""
    action_space: Space | None
    dataset: str | None
    init_from: str | None
    """The checkpoint that it started from."""
    hyperparameters: dict[str, Any]
    """In full: the request's, over the preset's, over the algorithm's defaults."""
    target_score: float | None
    eval_freq: int
    log_freq: int
    n_eval_episodes: int
    eval_max_steps: int


class RecordJob(_Job, RecordSpec, extra="ignore"):
    kind: Literal["record"]
    dataset_id: str | None
    """What it has recorded, once it has succeeded."""


class AnalysisJob(_Job, AnalysisSpec, extra="ignore"):
    kind: Literal["gradient_analysis"]
    result: AnalysisResult | None
    """Once it has succeeded. Always null in a list of jobs."""


class EstimateJob(_Job, EstimateSpec, extra="ignore"):
    kind: Literal["estimate"]
    environment: None = None
    result: EstimateResult | None
    """Once it has succeeded. Always null in a list of jobs."""


class Job(RootModel[Annotated[TrainJob | RecordJob | AnalysisJob | EstimateJob, Field(discriminator="kind")]]):
    @classmethod
    def of(cls, job: jobs.Job) -> Self:
        return cls.model_validate(vars(job) | job.spec)
