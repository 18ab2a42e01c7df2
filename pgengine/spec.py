"""A training job as it is asked for, and as it is run."""

from typing import Annotated, Any, Literal, cast

from pydantic import Discriminator, Field, Tag, create_model

from pgengine.algorithms import ALGORITHMS
from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.envs.catalogue import EnvironmentSpec
from pgengine.errors import InvalidInput, Problem
from pgengine.remote.environment import RemoteEnvironment
from pgengine.request import Request
from pgengine.spaces import Space
from pgengine.task import Task
from pgengine.text.environment import TextEnvironment
from pgengine.validation import SOURCELESS, Model, Steps, nearest, real, validate, whole


def _environment_type(value: object) -> str:
    kind = value.get("type") if isinstance(value, dict) else getattr(value, "type", None)
    return f"<{kind or 'registered'}>"


Environment = Annotated[
    Annotated[EnvironmentSpec, Tag("<registered>")]
    | Annotated[RemoteEnvironment, Tag("<remote>")]
    | Annotated[TextEnvironment, Tag("<text>")],
    Discriminator(
        _environment_type, custom_error_type="type", custom_error_message="its type must be registered, remote or text"
    ),
]


class TrainRequest(Request, defer_build=True):  # a process needs few of its many kinds
    kind: Literal["train"] = "train"
    environment: Environment | None = None
    """Required, except by mle and offline_pg, which only evaluate in it."""
    dataset: str | None = Field(default=None, max_length=200)
    """The id of the demonstrations for mle, of a deployment's log for offline_pg, or of the prompts for text."""
    init_from: str | None = Field(default=None, max_length=200)
    """A policy to start from: a checkpoint's id, or a job's for its best. Its network's shape comes with it."""
    algorithm: str
    hyperparameters: Hyperparameters = Hyperparameters()
    total_steps: Steps | None = None
    """Transitions over all environments, rounded up to whole rollouts; by default the preset's, else 100,000."""
    target_score: Annotated[float, real()] | None = None
    """Succeed early, at the first checkpoint that scores this much."""
    eval_freq: Steps | None = None
    """Steps between evaluated checkpoints; by default a tenth of `total_steps`."""
    log_freq: Steps | None = None
    """Steps between points of the curves; by default a hundredth of `total_steps`."""
    n_eval_episodes: Annotated[int, whole(1, 10_000)] = 20
    """Episodes per evaluation."""
    eval_max_steps: Annotated[int, whole(1, 10**9)] = 1000
    """Where evaluation cuts off an episode of an environment that has no time limit."""


REQUESTS: dict[str, type[TrainRequest]] = {
    name: create_model(
        f"{algorithm.__name__}Request",
        __base__=TrainRequest,
        __cls_kwargs__=SOURCELESS,
        __doc__=f"{algorithm.title}. Hyperparameters that are left out come from the preset, else from the defaults.",
        algorithm=(cast(Any, Literal)[name], ...),
        hyperparameters=(algorithm.Hyperparameters, Field(default_factory=algorithm.Hyperparameters)),
    )
    for name, algorithm in ALGORITHMS.items()
}


class Training(Model):
    """Everything that decides a run's result."""

    dataset: str | None
    init_from: str | None
    algorithm: str
    hyperparameters: dict[str, Any]
    total_steps: int
    target_score: float | None
    seed: int
    eval_freq: int
    log_freq: int
    n_eval_episodes: int
    eval_max_steps: int


class TrainSpec(Training):
    environment: Environment | None
    observation_space: Space
    action_space: Space
    time_limit: int | None
    """Of an episode in training."""
    has_masks: bool

    @property
    def task(self) -> Task:
        if isinstance(self.environment, RemoteEnvironment):
            return self.environment.task
        return Task(
            self.environment.id if isinstance(self.environment, EnvironmentSpec) else None,
            self.observation_space,
            self.action_space,
            self.time_limit,
            self.has_masks,
        )


def parse_request(data: object) -> TrainRequest:
    if not isinstance(data, dict):
        raise InvalidInput.of("", "expected an object with an environment and an algorithm")
    name = data.get("algorithm")
    if isinstance(name, str) and name in REQUESTS:
        return _with_its_source(validate(REQUESTS[name], data))
    choices = f"choose from {', '.join(REQUESTS)}"
    if isinstance(name, str):
        raise InvalidInput.of("algorithm", f"unknown algorithm; {choices}", nearest(name, REQUESTS))
    misspelt = [Problem(key, "unknown field", "algorithm") for key in [nearest("algorithm", map(str, data))] if key]
    raise InvalidInput(*(misspelt if "algorithm" not in data else []), Problem("algorithm", f"required; {choices}"))


def _with_its_source(request: TrainRequest) -> TrainRequest:
    if not ALGORITHMS[request.algorithm].imitates:
        if request.dataset is not None:
            raise InvalidInput.of("dataset", f"{request.algorithm} learns from rewards; to imitate a dataset, use mle")
        if request.environment is None:
            raise InvalidInput.of("environment", "required")
    elif request.dataset is None:
        raise InvalidInput.of("dataset", f"required: {request.algorithm} learns from a dataset")
    return request
