"""From a request, which may leave things out, to the full and checked description of a training run."""

import importlib.util
from collections import Counter
from typing import Any

from pgengine import warm_start
from pgengine.algorithms import ALGORITHMS
from pgengine.algorithms.base import Algorithm, H
from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.envs.catalogue import EnvironmentInfo
from pgengine.errors import InvalidInput
from pgengine.layout import images
from pgengine.policy_info import PolicyInfo
from pgengine.presets import REMOTE, preset
from pgengine.remote.environment import RemoteEnvironment
from pgengine.request import check_memory
from pgengine.schedule import Linear
from pgengine.spaces import Space
from pgengine.spec import Training, TrainRequest, TrainSpec
from pgengine.task import Task
from pgengine.validation import M, Model, validate

# A Gymnasium environment cannot say what it needs. Toy ones take less than this, and MuJoCo's about this.
_BYTES_PER_ENV = 2**21


def resolve(
    request: TrainRequest,
    source: EnvironmentInfo | tuple[Space, Space],
    max_memory_bytes: int,
    start: PolicyInfo | None = None,
    dataset_masks: bool = False,
) -> TrainSpec:
    """Fills in what the request leaves out, and refuses what can be known to fail.

    `source` describes its environment or, if it has none, its dataset's two spaces; `start` describes its `init_from`.
    """
    algorithm = ALGORITHMS[request.algorithm]
    if isinstance(source, EnvironmentInfo):
        task = Task(
            source.id,
            source.observation_space,
            source.action_space,
            source.max_episode_steps,
            source.has_masks,
        )
    elif isinstance(request.environment, RemoteEnvironment):
        task = request.environment.task
    else:
        task = Task(None, *source, None, dataset_masks)
    if reason := algorithm.misfit(*task[1:3]):
        message = f"{reason}, which {task.environment or 'this problem'} does not have; {_alternatives(task, set())}"
        raise InvalidInput.of("algorithm", message)

    tuned = preset(task.environment, request.algorithm)
    total_steps = request.total_steps or tuned.total_steps
    given = request.hyperparameters
    other_network = "net_arch" in given.model_fields_set and given.net_arch != "tabular"
    if start or other_network or given.n_stack > 1 or given.recurrent:
        tuned = tuned.beyond_tables()
    underlying = tuned.hyperparameters
    if task.remote:
        underlying = _for_simulators(algorithm, given, task)
    if start:
        underlying = underlying | warm_start.inherited(start, validate(algorithm.Hyperparameters, underlying))
    hp = complete(algorithm.Hyperparameters, underlying, given, total_steps)
    if not task.remote:
        task = task._replace(time_limit=task.time_limit or hp.maximised.horizon)
    _check_support(algorithm, hp, task)
    algorithm.check(hp, task)
    if start:
        warm_start.check(start, hp, algorithm.architecture(hp, task)["actor"], task)
    memory, plan = Counter(algorithm.memory(hp, task)), algorithm.plan(hp, task)
    if isinstance(source, EnvironmentInfo) and not source.compiled:
        memory["n_envs"] += 2 * plan.n_envs * (plan.actors or 1) * _BYTES_PER_ENV
    evaluation = {"n_eval_episodes": 100 * request.n_eval_episodes * hp.layout(task).features}
    check_memory({f"hyperparameters.{name}": size for name, size in memory.items()} | evaluation, max_memory_bytes)

    return TrainSpec(
        environment=request.environment,
        **dict(settle(request, hp, total_steps)),
        observation_space=task.observation_space,
        action_space=task.action_space,
        time_limit=task.time_limit,
        has_masks=task.has_masks,
    )


def settle(request: TrainRequest, hp: Model, total_steps: int) -> Training:
    return Training(
        dataset=request.dataset,
        init_from=request.init_from,
        algorithm=request.algorithm,
        hyperparameters=hp.model_dump(mode="json"),
        total_steps=total_steps,
        target_score=request.target_score,
        seed=request.seed_or_random(),
        eval_freq=request.eval_freq or -(-total_steps // 10),
        log_freq=request.log_freq or -(-total_steps // 100),
        n_eval_episodes=request.n_eval_episodes,
        eval_max_steps=request.eval_max_steps,
    )


def _for_simulators(algorithm: type[Algorithm[H]], given: Hyperparameters, task: Task) -> dict[str, Any]:
    """All simulators count as one environment, and get their actions from the API, which runs no torch."""
    if "remote" not in algorithm.supports:
        message = f"{algorithm.id} cannot learn from remote simulators; {_alternatives(task, {'remote'})}"
        raise InvalidInput.of("algorithm", message)
    fixed = {"n_envs": 1, "n_actors": 1, "cnn": False, "recurrent": None, "action_masking": True}
    fixed = {name: value for name, value in fixed.items() if name in algorithm.Hyperparameters.model_fields}
    for name in (name for name in fixed if name in given.model_fields_set and getattr(given, name) != fixed[name]):
        reason = "simulators bring their own copies" if name.startswith("n_") else "not with remote simulators"
        raise InvalidInput.of(f"hyperparameters.{name}", f"{reason}; leave it out")
    if given.maximised.average:
        raise InvalidInput.of("hyperparameters.objective", "the average objectives need a registered environment")
    return REMOTE.get(algorithm.id, {}) | fixed


def complete(model: type[M], underlying: dict[str, Any], given: Model, total_steps: int) -> M:
    try:
        hp = validate(model, underlying | {name: getattr(given, name) for name in given.model_fields_set})
    except InvalidInput as error:
        raise error.within("hyperparameters") from None
    open_ended = {name: value for name, value in hp if isinstance(value, Linear) and value.steps is None}
    return hp.model_copy(
        update={name: value.model_copy(update={"steps": total_steps}) for name, value in open_ended.items()}
    )


def _check_support(algorithm: type[Algorithm[H]], hp: H, task: Task) -> None:
    asked_by = {
        "recurrent": "recurrent" if hp.recurrent else None,
        "frame_stack": "n_stack" if hp.n_stack > 1 else None,
        "images": "cnn" if hp.cnn and any(images(task.observation_space)) else None,
        "masks": "action_masking" if hp.layout(task).masked else None,
    }
    wanted = {feature for feature, field in asked_by.items() if field}
    for feature in sorted(wanted - algorithm.supports):
        message = f"{algorithm.id} does not support {feature.replace('_', ' ')}; {_alternatives(task, wanted)}"
        raise InvalidInput.of(f"hyperparameters.{asked_by[feature]}", message)
    if task.remote and wanted & {"recurrent", "images"}:
        raise InvalidInput.of("init_from", "remote simulators cannot play a recurrent or convolutional policy")
    if algorithm.needs_torch(hp, task):
        if hp.backend == "kernels":
            message = "the kernels run only dense layers; convolutions and recurrence need torch"
            raise InvalidInput.of("hyperparameters.backend", message)
        if importlib.util.find_spec("torch") is None:
            causes = (hp.device != "cpu" and "device", hp.backend == "torch" and "backend")
            cause = next(filter(None, (*causes, asked_by["recurrent"], asked_by["images"])), None)
            message = "this job needs pgengine's 'torch' extra, which is not installed"
            raise InvalidInput.of(f"hyperparameters.{cause}" if cause else "algorithm", message)


def _alternatives(task: Task, features: set[str]) -> str:
    spaces = task.observation_space, task.action_space
    names = [
        name
        for name, other in ALGORITHMS.items()
        if features <= other.supports and not (other.imitates or other.misfit(*spaces))
    ]
    return f"these would work: {', '.join(names)}" if names else "no algorithm does"
