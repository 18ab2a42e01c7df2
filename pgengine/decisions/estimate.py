"""The job that estimates a policy's value from a deployment's log."""

from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, StrictBool

from pgengine.datasets.dataset import Dataset
from pgengine.decisions import options
from pgengine.decisions.estimators import Per, estimate
from pgengine.decisions.log import Log, unseen
from pgengine.decisions.reward_model import RewardModel
from pgengine.decisions.rule import unloggable
from pgengine.errors import InvalidInput
from pgengine.layout import Layout, other_space
from pgengine.policy import Policy
from pgengine.policy_info import PolicyInfo
from pgengine.request import Request, check_memory
from pgengine.results import Point
from pgengine.run import Run
from pgengine.spaces import Space
from pgengine.validation import Model

_FOLDS = 3


class EstimateRequest(Request):
    """Estimates what a policy would have earned, from logged decisions that are newer than any it was trained on."""

    kind: Literal["estimate"]
    policy: str = Field(max_length=200)
    """A checkpoint's id, a job's for its best, or a deployment's name."""
    dataset: str = Field(max_length=200)
    """One that was made from a deployment's log."""
    per: Per = "episode"
    """episode: the return of whole episodes. decision: the reward of one decision, in the logged situations."""
    deterministic: StrictBool = False
    """True for the policy's likeliest action, false for its samples."""
    environment: ClassVar[None] = None


class EstimateSpec(Model):
    policy: str
    dataset: str
    per: Per
    deterministic: bool
    seed: int
    total_steps: int
    """The folds of the reward model."""
    environment: None = None
    observation_space: Space
    action_space: Space


def resolve_estimate(request: EstimateRequest, policy: PolicyInfo, dataset: Dataset, max_bytes: int) -> EstimateSpec:
    info = dataset.info
    info.require_log()
    if space := other_space(policy, info):
        raise InvalidInput.of("policy", f"has another {space} than the dataset")
    if reason := unloggable(info.action_space, policy):
        raise InvalidInput.of("policy", reason)
    if not unseen(dataset, policy.trained_on).any():
        message = "holds no episode that is newer than what this policy, or one that it started from, was trained on"
        raise InvalidInput.of("dataset", f"{message}; make another once more decisions have settled")
    columns = 4 * info.observation_space.width + 5 * int(info.action_space.columns.choices.sum())
    check_memory({"dataset": 8 * info.rows * columns + 4096 * policy.layout.features}, max_bytes)
    return EstimateSpec(
        policy=request.policy,
        dataset=request.dataset,
        per=request.per,
        deterministic=request.deterministic,
        seed=request.seed_or_random(),
        total_steps=_FOLDS,
        observation_space=info.observation_space,
        action_space=info.action_space,
    )


class Estimation(Run):
    """Each step predicts one fold's returns with a model fitted on the others."""

    saved = ("folds_done", "predictions")
    label = "estimate"

    def __init__(self, spec: EstimateSpec, state: bytes | None = None, *, policy: Policy, dataset: Dataset) -> None:
        self.spec, self.total_steps, self.folds_done = spec, spec.total_steps, 0
        self.layout, self.choices = Layout(spec.observation_space, spec.action_space), spec.action_space.columns.choices
        self.log = log = Log.of(dataset, *self.layout[:2])[unseen(dataset, policy.info.trained_on)]
        self.excluded = dataset.info.rows - len(log)
        probabilities = options.probabilities_under(policy, log.observations, log.allowed)
        self.probabilities = options.greedy(self.choices, probabilities) if spec.deterministic else probabilities
        self.folds = log.deal(spec.total_steps, np.random.default_rng(spec.seed))
        self.predictions = np.zeros((len(log), 2))
        if state is not None:
            self._restore(state)

    @property
    def steps(self) -> int:
        return self.folds_done

    def result(self) -> dict[str, Any]:
        ratios, (q, v) = self.log.ratios(self.choices, self.probabilities), self.predictions.T
        return estimate(self.log, ratios, q, v, self.spec.per, self.excluded).model_dump(mode="json")

    def close(self) -> None:
        """There is nothing to release."""

    def _iterate(self, points: list[Point]) -> None:
        held = self.folds == self.folds_done
        self.folds_done += 1
        if held.any() and not held.all():
            rest, rng = self.log[~held], np.random.default_rng([self.spec.seed, self.folds_done])
            model = RewardModel(self.layout, rest, rest.returns if self.spec.per == "episode" else rest.rewards, rng)
            self.predictions[held] = model.predict(self.log[held], self.probabilities[held])
