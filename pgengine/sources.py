"""Where a training run's experience comes from. Each source brings its own collector and evaluator."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from numba.core.config import NUMBA_DEFAULT_NUM_THREADS  # the cores that this process may run on

from pgengine import warm_start
from pgengine.actors import ActorPool
from pgengine.algorithms import ALGORITHMS
from pgengine.algorithms.base import Algorithm
from pgengine.collector import Collector
from pgengine.decisions.learning import LoggedDecisions
from pgengine.demonstrations import Demonstrations
from pgengine.envs.catalogue import EnvironmentSpec, make_envs
from pgengine.errors import InvalidInput
from pgengine.evaluation import Evaluator
from pgengine.kernels.random import new_stream
from pgengine.policy import Policy
from pgengine.policy_info import LogMark
from pgengine.results import Evaluation, Sample
from pgengine.seeding import Purpose
from pgengine.spec import Training, TrainSpec


class Collects(Protocol):
    """It is Stateful too, and has the `collect` that its algorithms call."""

    @property
    def steps(self) -> int: ...

    @property
    def restored_exactly(self) -> bool: ...

    def metrics(self) -> dict[str, float]: ...

    def close(self) -> None: ...


class Evaluates(Protocol):
    def evaluate(self, policy: Any, deterministic: bool, seed: int, *purpose: int) -> Evaluation: ...

    def close(self) -> None: ...


class Source(NamedTuple):
    algorithm: Algorithm[Any]
    collector: Collects
    evaluator: Evaluates
    warm: bool
    """Whether the policy has been trained before, and is to be scored before it is trained further."""
    trained_on: tuple[LogMark, ...] = ()
    samples: Callable[[], list[Sample] | None] = lambda: None
    """What to show of the evaluations that picked the latest checkpoint's mode."""


def cores_for(asked: int | None) -> int:
    return asked or int(NUMBA_DEFAULT_NUM_THREADS)


def from_environment(spec: Training, start: Policy | None = None, *, resumed: bool = False) -> Source:
    if spec.dataset:
        raise InvalidInput.of("dataset", "a spec only names its dataset; the trainer needs a source of its rows")
    if not (isinstance(spec, TrainSpec) and isinstance(environment := spec.environment, EnvironmentSpec)):
        raise InvalidInput.of("environment", "remote simulators need a server to connect to")
    algorithm = algorithm_for(spec, start)
    hp, task, policy = algorithm.hp, algorithm.task, algorithm.policy
    plan, cores = algorithm.plan(hp, task), cores_for(hp.cores)

    def collector(number: int, actor: Policy) -> Collector:
        share, overlap = max(1, cores // (plan.actors or 1)), plan.actors > 1 and cores > 1
        envs = make_envs(environment, plan.n_envs, task.time_limit, policy.layout, share, overlap)
        if not resumed:
            envs.reset(spec.seed, Purpose.ENVIRONMENTS, number)
        return Collector(envs, actor, plan, new_stream(spec.seed, Purpose.ACTIONS, number), hp.maximised.gamma)

    evaluator = _evaluator(spec, environment, algorithm)
    collects = ActorPool(policy, plan.actors, collector) if plan.actors else collector(0, policy)
    return Source(algorithm, collects, evaluator, start is not None, lineage(start))


def from_demonstrations(spec: TrainSpec, rows: Demonstrations | LoggedDecisions, start: Policy | None = None) -> Source:
    algorithm, trained_on = algorithm_for(spec, start), lineage(start, *rows.trained_on)
    evaluator: Evaluates
    if isinstance(spec.environment, EnvironmentSpec):
        evaluator = _evaluator(spec, spec.environment, algorithm)
    else:
        rows, evaluator = rows.hold_out(spec.seed)
    size, stream = algorithm.plan(algorithm.hp, algorithm.task).n_steps, new_stream(spec.seed, Purpose.ACTIONS)
    return Source(algorithm, rows.collector(algorithm.policy, size, stream), evaluator, start is not None, trained_on)


def algorithm_for(spec: TrainSpec, start: Policy | None) -> Algorithm[Any]:
    """`start` is the policy that the spec's `init_from` names."""
    if spec.init_from and not start:
        raise InvalidInput.of("init_from", "a spec only names its policy; pass it to the source as `start`")
    kind = ALGORITHMS[spec.algorithm]
    algorithm = kind(kind.Hyperparameters.model_validate(spec.hyperparameters), spec.task, spec.seed)
    if start:
        warm_start.adopt(algorithm.policy, start)
    algorithm.begin(warm=start is not None)
    return algorithm


def lineage(start: Policy | None, *logs: LogMark) -> tuple[LogMark, ...]:
    """The furthest mark in each log that `start` has learnt from, or that is given."""
    marks = (*(start.info.trained_on if start else ()), *logs)
    return tuple({mark.id: mark for mark in sorted(marks, key=lambda mark: mark.until)}.values())


def _evaluator(spec: TrainSpec, environment: EnvironmentSpec, algorithm: Algorithm[Any]) -> Evaluator:
    hp = algorithm.hp
    copies, cores = algorithm.plan(hp, algorithm.task).n_envs, cores_for(hp.cores)
    settings = hp.maximised, spec.n_eval_episodes, spec.eval_max_steps, copies, cores
    return Evaluator(environment, algorithm.policy.layout, *settings)
