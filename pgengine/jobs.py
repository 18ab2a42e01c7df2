"""The kinds of job. The API, the worker and the library all go from a request to a run through here."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pgengine.algorithms.offline_pg import OfflinePG
from pgengine.analysis.run import GradientAnalysis
from pgengine.analysis.spec import AnalysisRequest, AnalysisSpec, resolve_analysis
from pgengine.datasets.dataset import Dataset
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
from pgengine.run import Run
from pgengine.spec import TrainRequest, TrainSpec, parse_request, resolve
from pgengine.trainer import Trainer
from pgengine.validation import Model, nearest, validate

JobRequest = TrainRequest | RecordRequest | AnalysisRequest | EstimateRequest


class Given(NamedTuple):
    """What a request names, looked up, and the limits that hold for it."""

    environment: EnvironmentInfo | None
    policy: PolicyInfo | None
    dataset: Dataset | None
    max_memory_bytes: int
    max_dataset_bytes: int


class Inputs(NamedTuple):
    """What a run starts from, besides its spec."""

    state: bytes | None = None
    policy: Policy | None = None
    dataset: Dataset | None = None
    feed: Feed | None = None


class Kind(NamedTuple):
    parse: Callable[[object], JobRequest]
    resolve: Callable[[Any, Given], Model]
    """From its request to its spec. Refuses what can be known to fail."""
    Spec: type[Model]
    start: Callable[[Any, Any], Run]
    """From its spec and its Inputs."""
    policy_field: str = "policy"
    extendable: bool = False
    """Whether it can go on to a higher `total_steps`."""


def _resolve_training(request: TrainRequest, given: Given) -> TrainSpec:
    environment, policy, dataset = given[:3]
    remote = request.environment if isinstance(request.environment, RemoteEnvironment) else None
    source = environment or remote or policy or (dataset and dataset.info)
    assert source
    spaces = source.observation_space, source.action_space
    logged = request.algorithm == OfflinePG.id
    if dataset:
        if logged:
            check_log(dataset, *spaces)
        if not environment and dataset.info.rows < FEWEST_ROWS_TO_HOLD_OUT:
            raise InvalidInput.of("dataset", f"needs {FEWEST_ROWS_TO_HOLD_OUT} rows, or an environment to be scored in")
        try:
            dataset.fitted(*spaces)
        except InvalidInput as error:
            raise error.within("dataset") from None
    masks = logged and dataset is not None and "mask_0" in dataset.extras
    return resolve(request, environment or spaces, given.max_memory_bytes, policy, masks)


def _start_training(spec: TrainSpec, inputs: Inputs) -> Run:
    read = LoggedDecisions.of if spec.algorithm == OfflinePG.id else Dataset.demonstrations
    rows = read(inputs.dataset, spec.observation_space, spec.action_space) if inputs.dataset else None
    return Trainer(spec, inputs.state, start=inputs.policy, demonstrations=rows, feed=inputs.feed)


def _resolve_recording(request: RecordRequest, given: Given) -> RecordSpec:
    assert given.environment
    assert given.policy
    return resolve_recording(request, given.environment, given.policy, given.max_dataset_bytes)


def _resolve_analysis(request: AnalysisRequest, given: Given) -> AnalysisSpec:
    assert given.environment
    return resolve_analysis(request, given.environment, given.max_memory_bytes, given.policy)


def _resolve_estimate(request: EstimateRequest, given: Given) -> EstimateSpec:
    assert given.policy
    assert given.dataset
    return resolve_estimate(request, given.policy, given.dataset, given.max_memory_bytes)


KINDS = {
    "train": Kind(parse_request, _resolve_training, TrainSpec, _start_training, "init_from", extendable=True),
    "record": Kind(
        partial(validate, RecordRequest),
        _resolve_recording,
        RecordSpec,
        lambda spec, inputs: Recording(spec, inputs.state, policy=inputs.policy),
    ),
    "gradient_analysis": Kind(
        partial(validate, AnalysisRequest),
        _resolve_analysis,
        AnalysisSpec,
        lambda spec, inputs: GradientAnalysis(spec, inputs.state, policy=inputs.policy),
    ),
    "estimate": Kind(
        partial(validate, EstimateRequest),
        _resolve_estimate,
        EstimateSpec,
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
    if not isinstance(environment := trained_in(), EnvironmentSpec):
        raise InvalidInput.of("environment", "required: the policy does not come with a registered one")
    return request.model_copy(update={"environment": environment})
