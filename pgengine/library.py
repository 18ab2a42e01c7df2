"""The engine without a server."""

import os
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from pgengine.envs.catalogue import describe
from pgengine.policy import Policy
from pgengine.results import Evaluation, Point
from pgengine.spec import TrainSpec, parse_request, resolve
from pgengine.trainer import Trainer


class Result(NamedTuple):
    policy: Policy
    """The best checkpoint's."""
    evaluation: Evaluation
    """That policy on fresh episodes."""
    curves: dict[str, list[Point]]
    spec: TrainSpec


def make_spec(environment: str | dict[str, Any], algorithm: str, **fields: Any) -> TrainSpec:
    """Checks and completes a job. The arguments are the fields of `POST /v1/jobs`."""
    request = parse_request({"environment": environment, "algorithm": algorithm, **fields})
    assert request.environment
    return resolve(request, describe(request.environment), psutil.virtual_memory().total)


def train(environment: str | dict[str, Any], algorithm: str, **fields: Any) -> Result:
    """Runs a job in this process. The arguments are the fields of `POST /v1/jobs`."""
    spec = make_spec(environment, algorithm, **fields)
    curves: dict[str, list[Point]] = defaultdict(list)
    with closing(Trainer(spec)) as trainer:
        while not trainer.done:
            points, checkpoint = trainer.advance()
            for point in points:
                curves[point.name].append(point)
            if checkpoint and checkpoint.confirmed:
                best = checkpoint.policy, checkpoint.confirmed
    return Result(*best, dict(curves), spec)


def load(path: str | os.PathLike[str]) -> Policy:
    """Opens a policy that `Policy.save` wrote or a server gave. No code in the file can run."""
    return Policy.from_bytes(Path(path).read_bytes())
