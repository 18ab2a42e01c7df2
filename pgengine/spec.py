"""From a request, which may leave things out, to the full and checked description of a training run."""

import importlib.util
import secrets
from typing import Annotated, Any, Literal, cast

from pydantic import Field, create_model

from pgengine.algorithms import ALGORITHMS
from pgengine.algorithms.base import Task
from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.envs.catalogue import EnvironmentInfo, EnvironmentSpec
from pgengine.errors import InvalidInput, Problem
from pgengine.presets import preset
from pgengine.schedule import Linear
from pgengine.spaces import Space
from pgengine.validation import Model, Seed, Steps, nearest, validate, whole

# A Gymnasium environment cannot say what it needs. Toy ones take less than this, and MuJoCo's about this.
_BYTES_PER_ENV = 2**21


class TrainRequest(Model):
    kind: Literal["train"] = "train"
    name: str | None = Field(default=None, max_length=200, pattern=r"^[^\x00]*$")
    """A label for people."""
    environment: EnvironmentSpec
    algorithm: str
    hyperparameters: Hyperparameters = Hyperparameters()
    total_steps: Steps | None = None
    """Transitions over all environments, rounded up to whole rollouts; by default the preset's, else 100,000."""
    seed: Seed | None = None
    """Drawn at random, and shown in the job, if left out."""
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
        __doc__=f"{algorithm.title}. Hyperparameters that are left out come from the preset, else from the defaults.",
        algorithm=(cast(Any, Literal)[name], ...),
        hyperparameters=(algorithm.Hyperparameters, Field(default_factory=algorithm.Hyperparameters)),
    )
    for name, algorithm in ALGORITHMS.items()
}


class TrainSpec(Model):
    """Everything that decides a run's result."""

    environment: EnvironmentSpec
    algorithm: str
    hyperparameters: dict[str, Any]
    total_steps: int
    seed: int
    eval_freq: int
    log_freq: int
    n_eval_episodes: int
    eval_max_steps: int
    observation_space: Space
    action_space: Space

    @property
    def task(self) -> Task:
        return Task(self.environment.id, self.observation_space, self.action_space)


def parse_request(data: object) -> TrainRequest:
    if not isinstance(data, dict):
        raise InvalidInput.of("", "expected an object with an environment and an algorithm")
    name = data.get("algorithm")
    if isinstance(name, str) and name in REQUESTS:
        return validate(REQUESTS[name], data)
    choices = f"choose from {', '.join(REQUESTS)}"
    if isinstance(name, str):
        raise InvalidInput.of("algorithm", f"unknown algorithm; {choices}", nearest(name, REQUESTS))
    misspelt = [Problem(key, "unknown field", "algorithm") for key in [nearest("algorithm", map(str, data))] if key]
    raise InvalidInput(*(misspelt if "algorithm" not in data else []), Problem("algorithm", f"required; {choices}"))


def resolve(request: TrainRequest, info: EnvironmentInfo, max_memory_bytes: int) -> TrainSpec:
    """Fills in what the request leaves out, and refuses what can be known to fail."""
    algorithm, spaces = ALGORITHMS[request.algorithm], (info.observation_space, info.action_space)
    if reason := algorithm.misfit(*spaces):
        fitting = ", ".join(name for name, other in ALGORITHMS.items() if not other.misfit(*spaces))
        raise InvalidInput.of("algorithm", f"{reason}, which {info.id} does not have; these would work: {fitting}")

    tuned = preset(info.id, request.algorithm)
    total_steps = request.total_steps or tuned.total_steps
    given = request.hyperparameters
    hp = validate(
        algorithm.Hyperparameters,
        tuned.hyperparameters | {name: getattr(given, name) for name in given.model_fields_set},
    )
    open_ended = {name: value for name, value in hp if isinstance(value, Linear) and value.steps is None}
    hp = hp.model_copy(
        update={name: value.model_copy(update={"steps": total_steps}) for name, value in open_ended.items()}
    )
    if hp.on_torch and importlib.util.find_spec("torch") is None:
        field = "hyperparameters.backend" if hp.device == "cpu" else "hyperparameters.device"
        raise InvalidInput.of(field, "needs pgengine's 'torch' extra, which is not installed")

    memory = algorithm.memory(hp, Task(info.id, *spaces)) | {
        "n_envs": 0 if info.compiled else hp.n_envs * _BYTES_PER_ENV
    }
    if sum(memory.values()) > max_memory_bytes:
        needed = f"the job would need about {sum(memory.values()) / 2**30:,.1f} GiB of memory"
        field = f"hyperparameters.{max(memory, key=memory.__getitem__)}"
        raise InvalidInput.of(field, f"too large: {needed}, and the limit is {max_memory_bytes / 2**30:,.1f} GiB")

    return TrainSpec(
        environment=request.environment,
        algorithm=request.algorithm,
        hyperparameters=hp.model_dump(mode="json"),
        total_steps=total_steps,
        seed=secrets.randbelow(2**31) if request.seed is None else request.seed,
        eval_freq=request.eval_freq or -(-total_steps // 10),
        log_freq=request.log_freq or -(-total_steps // 100),
        n_eval_episodes=request.n_eval_episodes,
        eval_max_steps=request.eval_max_steps,
        observation_space=info.observation_space,
        action_space=info.action_space,
    )
