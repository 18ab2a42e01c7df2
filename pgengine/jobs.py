"""The kinds of job. The API, the worker and the library all go from a request to a run through here."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from pgengine import archive, sources
from pgengine.algorithms.offline_pg import OfflinePG
from pgengine.analysis.run import GradientAnalysis
from pgengine.analysis.spec import AnalysisRequest, AnalysisSpec, resolve_analysis
from pgengine.datasets.dataset import Dataset
from pgengine.datasets.prompts import Prompts
from pgengine.datasets.recording import Recording, RecordRequest, RecordSpec, resolve_recording
from pgengine.decisions.estimate import EstimateRequest, EstimateSpec, Estimation, resolve_estimate
from pgengine.decisions.learning import LoggedDecisions, check_log
from pgengine.demonstrations import FEWEST_ROWS_TO_HOLD_OUT
from pgengine.envs.catalogue import EnvironmentInfo, EnvironmentSpec
from pgengine.errors import InvalidInput
from pgengine.policy import Policy
from pgengine.policy_info import PolicyInfo
from pgengine.remote.collector import Feed
from pgengine.remote.environment import RemoteEnvironment
from pgengine.remote.trainer import RemoteTrainer
from pgengine.resolving import resolve
from pgengine.run import Run
from pgengine.spec import TrainRequest, TrainSpec, parse_request
from pgengine.text import info as text_info
from pgengine.text import spec as text
from pgengine.text.environment import Score, TextEnvironment
from pgengine.text.info import TextPolicyInfo
from pgengine.text.policy import TextPolicy
from pgengine.trainer import Trainer
from pgengine.validation import Model, nearest, validate

JobRequest = TrainRequest | RecordRequest | AnalysisRequest | EstimateRequest


class Given(NamedTuple):
    """What a request names, looked up, and the limits that hold for it."""

    environment: EnvironmentInfo | None
    policy: PolicyInfo | TextPolicyInfo | None
    dataset: Dataset | Prompts | None
    max_memory_bytes: int
    max_dataset_bytes: int
    text_models: tuple[str, ...] | None = None
    """Those that the operator allows; None for any."""

    def without_text(self, policy_field: str) -> tuple[PolicyInfo | None, Dataset | None]:
        if isinstance(self.policy, TextPolicyInfo):
            raise InvalidInput.of(policy_field, text_info.ONLY_FOR_TEXT)
        if isinstance(self.dataset, Prompts):
            raise InvalidInput.of("dataset", 'holds prompts, which need an environment of type "text"')
        return self.policy, self.dataset


class Inputs(NamedTuple):
    """What a run starts from, besides its spec."""

    state: bytes | None = None
    policy: Any = None
    """A Policy or a TextPolicy, as `dataset` is a Dataset or Prompts: whichever the spec was resolved with."""
    dataset: Any = None
    feed: Feed | None = None
    score: Score | None = None
    text_models: tuple[str, ...] | None = None
    max_memory_bytes: int | None = None


class Kind(NamedTuple):
    parse: Callable[[object], JobRequest]
    resolve: Callable[[Any, Given], Model]
    """From its request to its spec. Refuses what can be known to fail."""
    load_spec: Callable[[Any], Model]
    start: Callable[[Any, Any], Run]
    """From its spec and its Inputs."""
    policy_field: str = "policy"
    extendable: bool = False
    """Whether it can go on to a higher `total_steps`."""


def policy_from_bytes(data: bytes) -> Policy | TextPolicy:
    return (TextPolicy if archive.peek(data).get("kind") == text_info.KIND else Policy).from_bytes(data)


def policy_info(stored: Mapping[str, Any]) -> PolicyInfo | TextPolicyInfo:
    return (TextPolicyInfo if text_info.is_text(stored) else PolicyInfo).model_validate(stored)


def _is_text(job: Any) -> bool:
    environment = job.get("environment") if isinstance(job, dict) else None
    return isinstance(environment, dict) and environment.get("type") == "text"


def _resolve_text(request: TrainRequest, given: Given) -> text.TextSpec:
    if not isinstance(given.dataset, Prompts):
        raise InvalidInput.of("dataset", "holds numbers; text needs a file with a column named prompt")
    if isinstance(given.policy, PolicyInfo):
        raise InvalidInput.of("init_from", "that policy is not a language model")
    return text.resolve(request, given.dataset, given.policy, given.text_models, given.max_memory_bytes)


def _resolve_training(request: TrainRequest, given: Given) -> TrainSpec | text.TextSpec:
    if isinstance(request.environment, TextEnvironment):
        return _resolve_text(request, given)
    environment, (policy, dataset) = given.environment, given.without_text("init_from")
    remote = request.environment if isinstance(request.environment, RemoteEnvironment) else None
    source = environment or remote or policy or (dataset and dataset.info)
    assert source
    spaces = source.observation_space, source.action_space
    logged = request.algorithm == OfflinePG.id
    if dataset:
        if logged:
            check_log(dataset, source)
        if not environment and dataset.info.rows < FEWEST_ROWS_TO_HOLD_OUT:
            raise InvalidInput.of("dataset", f"needs {FEWEST_ROWS_TO_HOLD_OUT} rows, or an environment to be scored in")
        try:
            dataset.fitted(*spaces)
        except InvalidInput as error:
            raise error.within("dataset") from None
    masks = logged and dataset is not None and "mask_0" in dataset.extras
    return resolve(request, environment or spaces, given.max_memory_bytes, policy, masks)


def _start_training(spec: TrainSpec | text.TextSpec, inputs: Inputs) -> Run:
    if isinstance(spec, text.TextSpec):
        text.require_extra()
        from pgengine.text import training  # seconds to import

        return training.start(
            spec, inputs.state, inputs.policy, inputs.dataset, inputs.score, inputs.text_models, inputs.max_memory_bytes
        )
    if spec.task.remote and inputs.feed:
        return RemoteTrainer(spec, inputs.state, feed=inputs.feed, start=inputs.policy)
    if inputs.dataset:
        read = LoggedDecisions.of if spec.algorithm == OfflinePG.id else Dataset.demonstrations
        rows = read(inputs.dataset, spec.observation_space, spec.action_space)
        return Trainer(spec, inputs.state, sources.from_demonstrations(spec, rows, inputs.policy))
    return Trainer(spec, inputs.state, sources.from_environment(spec, inputs.policy, resumed=inputs.state is not None))


def _resolve_recording(request: RecordRequest, given: Given) -> RecordSpec:
    assert given.environment
    policy, _ = given.without_text("policy")
    assert policy
    return resolve_recording(request, given.environment, policy, given.max_dataset_bytes)


def _resolve_analysis(request: AnalysisRequest, given: Given) -> AnalysisSpec:
    assert given.environment
    return resolve_analysis(request, given.environment, given.max_memory_bytes, given.without_text("policy")[0])


def _resolve_estimate(request: EstimateRequest, given: Given) -> EstimateSpec:
    policy, dataset = given.without_text("policy")
    assert policy
    assert dataset
    return resolve_estimate(request, policy, dataset, given.max_memory_bytes)


KINDS = {
    "train": Kind(
        lambda data: (text.parse_request if _is_text(data) else parse_request)(data),
        _resolve_training,
        lambda data: (text.TextSpec if _is_text(data) else TrainSpec).model_validate(data),
        _start_training,
        "init_from",
        extendable=True,
    ),
    "record": Kind(
        partial(validate, RecordRequest),
        _resolve_recording,
        RecordSpec.model_validate,
        lambda spec, inputs: Recording(spec, inputs.state, policy=inputs.policy),
    ),
    "gradient_analysis": Kind(
        partial(validate, AnalysisRequest),
        _resolve_analysis,
        AnalysisSpec.model_validate,
        lambda spec, inputs: GradientAnalysis(spec, inputs.state, policy=inputs.policy),
    ),
    "estimate": Kind(
        partial(validate, EstimateRequest),
        _resolve_estimate,
        EstimateSpec.model_validate,
        lambda spec, inputs: Estimation(spec, inputs.state, policy=inputs.policy, dataset=inputs.dataset),
    ),
}


def parse(data: object) -> JobRequest:
    kind = data.get("kind", "train") if isinstance(data, dict) else "train"
    if not (isinstance(kind, str) and kind in KINDS):
        raise InvalidInput.of("kind", f"unknown kind; choose from {', '.join(KINDS)}", nearest(str(kind), KINDS))
    return KINDS[kind].parse(data)


def with_environment(request: JobRequest, trained_in: Callable[[], object]) -> JobRequest:
    """A job that plays a policy does so, unless it says otherwise, where the policy was trained."""
    if request.environment or isinstance(request, TrainRequest | EstimateRequest):
        return request
    if not request.policy:
        raise InvalidInput.of("environment", "required, unless there is a policy to take it from")
    if isinstance(environment := trained_in(), TextEnvironment):
        raise InvalidInput.of("policy", text_info.ONLY_FOR_TEXT)
    if not isinstance(environment, EnvironmentSpec):
        raise InvalidInput.of("environment", "required: the policy does not come with a registered one")
    return request.model_copy(update={"environment": environment})
