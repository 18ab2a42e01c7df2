"""The engine without a server."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from pgengine import jobs
from pgengine.analysis.spec import AnalysisResult
from pgengine.datasets import reading, writing
from pgengine.datasets.columns import ReadOptions
from pgengine.datasets.dataset import Dataset
from pgengine.datasets.prompts import Prompts
from pgengine.envs.catalogue import EnvironmentSpec, describe
from pgengine.errors import InvalidInput
from pgengine.policy import Policy
from pgengine.results import Evaluation, Point, Sample
from pgengine.run import Run
from pgengine.spec import TrainSpec
from pgengine.text.environment import Score
from pgengine.text.policy import TextPolicy
from pgengine.text.spec import TextSpec
from pgengine.validation import validate


class Result(NamedTuple):
    policy: Any
    """The best checkpoint's: a Policy, or for text a TextPolicy."""
    evaluation: Evaluation
    """That policy on fresh episodes."""
    curves: dict[str, list[Point]]
    spec: TrainSpec | TextSpec
    samples: list[Sample] | None
    """For text: what that policy wrote for some held-out prompts."""


File = str | os.PathLike[str]
Environment = str | dict[str, Any] | None
AnyPolicy = Result | Policy | TextPolicy | File
"""Only a Result knows the whole environment that it was trained in, with its kwargs."""


def make_spec(environment: Environment, algorithm: str, **fields: Any) -> TrainSpec:
    """Checks and completes a training job. The arguments are those of `train`."""
    spec: TrainSpec = _prepare({"kind": "train", "environment": environment, "algorithm": algorithm, **fields})[0]
    return spec


def train(
    environment: Environment,
    algorithm: str,
    *,
    dataset: Dataset | Prompts | File | None = None,
    init_from: AnyPolicy | None = None,
    scorer: Callable[[list[str], list[str], list[str | None]], Sequence[float]] | None = None,
    **fields: Any,
) -> Result:
    """Runs a job in this process. The arguments are the fields of `POST /v1/jobs`.

    A text job's rewards of type "scorer" call `scorer(prompts, texts, references)`.
    """
    score: Score | None = (lambda _, *texts: scorer(*texts)) if scorer else None
    spec, trainer = _start(
        "train", environment, score, algorithm=algorithm, dataset=dataset, init_from=init_from, **fields
    )
    curves: dict[str, list[Point]] = defaultdict(list)
    with closing(trainer):
        while not trainer.done:
            points, checkpoint = trainer.advance()
            if trainer.stalled:
                raise InvalidInput.of("scorer", trainer.stalled)
            for point in points:
                curves[point.name].append(point)
            if checkpoint and checkpoint.confirmed:
                best = checkpoint.policy, checkpoint.confirmed, checkpoint.samples
    return Result(best[0], best[1], dict(curves), spec, best[2])


def record(policy: AnyPolicy, environment: Environment = None, **fields: Any) -> Dataset:
    """Plays a policy and keeps each step. The fields are those of a `record` job."""
    dataset = _finish("record", environment, policy=policy, **fields).dataset()
    assert dataset
    return dataset


def analyze(policy: AnyPolicy | None = None, environment: Environment = None, **fields: Any) -> AnalysisResult:
    """Compares estimators of the policy's gradient. The fields are those of a `gradient_analysis` job."""
    return AnalysisResult.model_validate(_finish("gradient_analysis", environment, policy=policy, **fields).result())


def load(path: File) -> Any:
    """Opens the Policy or TextPolicy that `save` wrote or a server gave. No code in the file can run."""
    return jobs.policy_from_bytes(Path(path).read_bytes())


def export_onnx(policy: AnyPolicy, path: File, **options: Any) -> None:
    """Writes the policy as an ONNX graph. The options are `deterministic` and `action_mask`."""
    from pgengine.export.onnx_policy import to_onnx

    Path(path).write_bytes(to_onnx(_policy(policy), **options))


def read_dataset(path: File, **options: Any) -> Dataset | Prompts:
    """Reads CSV or JSON Lines. The options are those of `POST /v1/datasets`."""
    return reading.read(Path(path).read_bytes(), validate(ReadOptions, options), psutil.virtual_memory().total)


def write_dataset(dataset: Dataset | Prompts, path: File) -> None:
    """As CSV if the name ends in .csv, else as JSON Lines."""
    with Path(path).open("wb") as file:
        file.writelines(writing.write(dataset, "csv" if Path(path).suffix.lower() == ".csv" else "jsonl"))


def _policy(given: AnyPolicy | None) -> Any:
    if isinstance(given, Result):
        return given.policy
    return given if isinstance(given, Policy | TextPolicy | None) else load(given)


def _prepare(fields: dict[str, Any]) -> tuple[Any, Any, Any]:
    kind = jobs.KINDS[fields["kind"]]
    source, rows = fields.get(kind.policy_field), fields.get("dataset")
    # A request holds names where a caller gives the things themselves.
    names = {name: "given" for name in (kind.policy_field, "dataset") if fields.get(name) is not None}
    trained_in = source.spec.environment if isinstance(source, Result) else None
    request = jobs.with_environment(kind.parse(fields | names), lambda: trained_in)
    policy = _policy(source)
    dataset = rows if isinstance(rows, Dataset | Prompts | None) else read_dataset(rows)
    environment = describe(request.environment) if isinstance(request.environment, EnvironmentSpec) else None
    memory = psutil.virtual_memory().total
    given = jobs.Given(environment, policy.info if policy else None, dataset, memory, memory // 4)
    return kind.resolve(request, given), policy, dataset


def _start(kind: str, environment: Environment, score: Score | None = None, **fields: Any) -> tuple[Any, Run]:
    spec, policy, dataset = _prepare({"kind": kind, "environment": environment, **fields})
    return spec, jobs.KINDS[kind].start(spec, jobs.Inputs(policy=policy, dataset=dataset, score=score))


def _finish(kind: str, environment: Environment, **fields: Any) -> Run:
    with closing(_start(kind, environment, **fields)[1]) as run:
        while not run.done:
            run.advance()
    return run
