"""Where a training run's experience comes from. Each source brings its own collector and evaluator."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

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
from pgengine.remote.collector import Feed, RecentEpisodes, RemoteCollector
from pgengine.results import Evaluation, Sample
from pgengine.seeding import Purpose

if TYPE_CHECKING:
    from pgengine.spec import TrainSpec


class Collects(Protocol):
    """It is Stateful too, and has the `collect` that its algorithms call."""

    @property
    def steps(self) -> int: ...

    @property
    def restored_exactly(self) -> bool: ...

    def metrics(self) -> dict[str, float]: ...

    def close(self) -> None: ...


class Evaluates(Protocol):
    plays: bool
    """Whether it can score any policy, in either mode."""

    def evaluate(self, policy: Any, deterministic: bool, seed: int, *purpose: int) -> Evaluation: ...

    def close(self) -> None: ...


class Source(NamedTuple):
    algorithm: Algorithm[Any]
    collector: Collects
    evaluator: Evaluates
    warm: bool
    """Whether the policy has been trained before."""
    samples: Callable[[], list[Sample] | None] = lambda: None
    """What to show of the evaluations that picked the latest checkpoint's mode."""


def cores_for(asked: int | None) -> int:
    return asked or int(NUMBA_DEFAULT_NUM_THREADS)


def from_environment(spec: "TrainSpec", start: Policy | None, resumed: bool) -> Source:
    algorithm, environment = _algorithm(spec, start), spec.environment
    assert isinstance(environment, EnvironmentSpec)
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
    return Source(algorithm, collects, evaluator, start is not None)


def from_demonstrations(spec: "TrainSpec", start: Policy | None, rows: Demonstrations | LoggedDecisions) -> Source:
    algorithm = _algorithm(spec, start)
    evaluator: Evaluates
    if isinstance(spec.environment, EnvironmentSpec):
        evaluator = _evaluator(spec, spec.environment, algorithm)
    else:
        rows, evaluator = rows.hold_out(spec.seed)
    size, stream = algorithm.plan(algorithm.hp, algorithm.task).n_steps, new_stream(spec.seed, Purpose.ACTIONS)
    return Source(algorithm, rows.collector(algorithm.policy, size, stream), evaluator, start is not None)


def from_simulators(spec: "TrainSpec", start: Policy | None, feed: Feed | None) -> Source:
    if feed is None:
        raise InvalidInput.of("environment", "remote simulators need a server to connect to")
    algorithm = _algorithm(spec, start)
    plan, objective = algorithm.plan(algorithm.hp, algorithm.task), algorithm.hp.maximised
    collector = RemoteCollector(feed, algorithm.policy, plan, objective.gamma, 2 * spec.n_eval_episodes)
    return Source(algorithm, collector, RecentEpisodes(collector, objective), start is not None)


def _algorithm(spec: "TrainSpec", start: Policy | None) -> Algorithm[Any]:
    kind = ALGORITHMS[spec.algorithm]
    algorithm = kind(kind.Hyperparameters.model_validate(spec.hyperparameters), spec.task, spec.seed)
    if start:
        warm_start.adopt(algorithm.policy, start)
    algorithm.begin(warm=start is not None)
    return algorithm


def _evaluator(spec: "TrainSpec", environment: EnvironmentSpec, algorithm: Algorithm[Any]) -> Evaluator:
    hp = algorithm.hp
    copies, cores = algorithm.plan(hp, algorithm.task).n_envs, cores_for(hp.cores)
    settings = hp.maximised, spec.n_eval_episodes, spec.eval_max_steps, copies, cores
    return Evaluator(environment, algorithm.policy.layout, *settings)
