"""The algorithms and environments, and which go together."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from pgengine import spaces
from pgengine.algorithms import ALGORITHMS
from pgengine.errors import InvalidInput
from pgengine.presets import PRESETS, REMOTE
from pgengine.text.spec import HYPERPARAMETERS as FOR_TEXT
from pgengine_server.api.environments import Outcome
from pgengine_server.api.resources import Page, Resource
from pgengine_server.api.services import UseServices

router = APIRouter(tags=["catalogue"])

_BOX = spaces.Box(shape=(1,), dtype="float32", low=-1, high=1)
_KINDS_OF_SPACE: dict[str, spaces.Space] = {
    "box": _BOX,
    "unbounded_box": spaces.Box(shape=(1,), dtype="float32", low=None, high=None),
    "discrete": spaces.Discrete(n=2),
    "multi_discrete": spaces.MultiDiscrete(shape=(1,), nvec=(2,), start=(0,)),
    "multi_binary": spaces.MultiBinary(shape=(1,)),
    "agents": spaces.Agents(keys=("agent",), spaces=(_BOX,)),
}


class Preset(Resource):
    """What a job takes for the settings that it leaves out."""

    environment: str
    algorithm: str
    total_steps: int
    hyperparameters: dict[str, Any]


class Algorithm(Resource):
    id: str
    title: str
    needs_dataset: bool
    """Whether it learns from a dataset's actions. An environment is then optional, and only for evaluation."""
    hyperparameters: dict[str, Any]
    """Their JSON Schema, with the defaults that hold where no preset does."""
    text_hyperparameters: dict[str, Any] | None
    """The same for a text environment, which has its own; null if it cannot learn text."""
    remote_hyperparameters: dict[str, Any] | None
    """What a job with remote simulators takes in place of a preset; null if it cannot learn from them."""
    observation_spaces: list[str]
    """The kinds of space that it takes, alone or inside a tuple or dict."""
    action_spaces: list[str]
    """Likewise, except that where `multi_discrete` is missing, a discrete action must stand alone."""
    supports: list[str]
    """Of `masks`, `images`, `frame_stack`, `recurrent`, `agents`, `remote`, `text` and `mixed_actions`."""
    presets: list[Preset]


class Environment(Resource, extra="forbid"):
    id: str
    unavailable: str | None = None
    """Why it cannot be used, such as a missing extra. The fields below are then empty."""
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    max_episode_steps: int | None = None
    reward_threshold: float | None = None
    compiled: bool = False
    """Whether it runs inside the kernels, which is many times faster."""
    has_masks: bool = False
    """Whether it says which actions are allowed, in `info["action_mask"]`."""
    finite: bool = False
    """Whether a gradient analysis can use the exact gradient and the optimum."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """The arguments that a request may set, with their defaults."""
    algorithms: list[str] = Field(default_factory=list)
    """Those that fit its spaces."""
    presets: list[Preset] = Field(default_factory=list)


class AlgorithmPage(Page[Algorithm]):
    pass


class EnvironmentPage(Page[Environment]):
    pass


_PRESETS = [
    Preset(environment=environment, algorithm=algorithm, **preset._asdict())
    for (environment, algorithm), preset in PRESETS.items()
]


@router.get("/v1/algorithms")
def list_algorithms() -> AlgorithmPage:
    """Each with the JSON Schema of its hyperparameters, the spaces that it takes, and its presets."""
    return AlgorithmPage(data=[_algorithm(name) for name in ALGORITHMS])


@router.get("/v1/environments")
async def list_environments(services: UseServices) -> EnvironmentPage:
    """Each with its spaces and the algorithms that fit. The first call builds them all, which takes some seconds."""
    return EnvironmentPage(data=[_environment(*each) for each in (await services.environments.all()).items()])


def _algorithm(name: str) -> Algorithm:
    algorithm, kinds = ALGORITHMS[name], _KINDS_OF_SPACE
    possible = [(seen, done) for seen in kinds for done in kinds if (seen == "agents") == (done == "agents")]
    pairs = [(seen, done) for seen, done in possible if not algorithm.misfit(kinds[seen], kinds[done])]
    mixed = set() if algorithm.misfit(_BOX, spaces.Tuple(spaces=(_BOX, kinds["discrete"]))) else {"mixed_actions"}
    return Algorithm(
        id=name,
        title=algorithm.title,
        needs_dataset=algorithm.imitates,
        hyperparameters=algorithm.Hyperparameters.model_json_schema(),
        text_hyperparameters=FOR_TEXT[name].model_json_schema() if name in FOR_TEXT else None,
        remote_hyperparameters=REMOTE.get(name, {}) if "remote" in algorithm.supports else None,
        observation_spaces=sorted({seen for seen, _ in pairs}),
        action_spaces=sorted({done for _, done in pairs}),
        supports=sorted(algorithm.supports | mixed),
        presets=[preset for preset in _PRESETS if preset.algorithm == name],
    )


def _environment(name: str, info: Outcome) -> Environment:
    if isinstance(info, InvalidInput):
        return Environment(id=name, unavailable=info.problems[0].message)
    pair = info.observation_space, info.action_space
    return Environment(
        **dict(info),
        algorithms=[each for each, algorithm in ALGORITHMS.items() if not algorithm.misfit(*pair)],
        presets=[preset for preset in _PRESETS if preset.environment == name],
    )
