"""Playing a policy to make a dataset of what it does."""

from typing import Literal

import numpy as np
from pydantic import Field, StrictBool

from pgengine.collector import Collector, Plan
from pgengine.datasets import layout
from pgengine.datasets.dataset import Dataset, DatasetInfo
from pgengine.envs.catalogue import EnvironmentInfo, EnvironmentSpec, make_envs
from pgengine.errors import InvalidInput
from pgengine.kernels.distributions import GREEDY, SAMPLE
from pgengine.kernels.random import new_stream
from pgengine.layout import require_fit
from pgengine.policy import Policy
from pgengine.policy_info import PolicyInfo
from pgengine.request import Request
from pgengine.results import Point
from pgengine.run import Run
from pgengine.seeding import Purpose
from pgengine.spaces import Space
from pgengine.state import State
from pgengine.validation import Model, Steps

_STEPS_AT_ONCE = 100
_OUTCOMES = ("reward", "terminated", "truncated")


class RecordRequest(Request):
    """Plays a policy, and keeps each step as a row of a dataset."""

    kind: Literal["record"]
    policy: str = Field(max_length=200)
    """A checkpoint's id, or a job's for its best."""
    environment: EnvironmentSpec | None = None
    """By default the one that the policy was trained in."""
    total_steps: Steps = 10_000
    """Rows to record, one episode after another. The last episode may be unfinished."""
    deterministic: StrictBool | None = None
    """True for the likeliest action, false to sample; by default, whichever scored better."""


class RecordSpec(Model):
    policy: str
    environment: EnvironmentSpec
    total_steps: int
    deterministic: bool
    seed: int
    time_limit: int | None
    observation_space: Space
    action_space: Space


def resolve_recording(request: RecordRequest, info: EnvironmentInfo, policy: PolicyInfo, max_bytes: int) -> RecordSpec:
    assert request.environment
    observations, actions = info.observation_space, info.action_space
    require_fit(policy, info, info.id)
    most = max_bytes // (8 * (observations.width + actions.width + len(_OUTCOMES) + 2))  # with episode and line
    if request.total_steps > most:
        raise InvalidInput.of("total_steps", f"at most {most} such rows fit a dataset's limit of {max_bytes} bytes")
    return RecordSpec(
        policy=request.policy,
        environment=request.environment,
        total_steps=request.total_steps,
        deterministic=policy.deterministic if request.deterministic is None else request.deterministic,
        seed=request.seed_or_random(),
        time_limit=info.max_episode_steps,
        observation_space=observations,
        action_space=actions,
    )


class Recording(Run):
    saved = ("collector",)
    label = "record"

    def __init__(self, spec: RecordSpec, state: bytes | None = None, *, policy: Policy) -> None:
        self.spec, self.total_steps, self.policy = spec, spec.total_steps, policy.frozen()
        rows = policy.layout.within(spec)
        envs = make_envs(spec.environment, 1, spec.time_limit, rows)
        self.collector = Collector(envs, self.policy, Plan(1, _STEPS_AT_ONCE, adapt=False), new_stream(0))
        width = spec.observation_space.width + spec.action_space.width + len(_OUTCOMES)
        self.table = np.zeros((spec.total_steps, width))
        if state is None:
            self.collector.restart(spec.seed, Purpose.ENVIRONMENTS)
            return
        self._restore(state)
        if not self.collector.restored_exactly:
            self.reproducible = False
            self.table[self.steps - 1, -1] = 1  # the episode could not be taken up again, so it was cut short there

    @property
    def steps(self) -> int:
        return min(self.collector.steps, self.total_steps)

    def state_dict(self) -> State:
        return super().state_dict() | {"table": self.table[: self.steps]}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.table[: self.steps] = state["table"]

    def dataset(self) -> Dataset:
        # The policy's bounds are those that its actions keep to.
        observation_space, action_space = self.spec.observation_space, self.policy.info.action_space
        observations, actions, outcomes = np.split(self.table, [observation_space.width, -len(_OUTCOMES)], axis=1)
        ends = outcomes[:, 1:].any(axis=1)
        extras = dict(zip(_OUTCOMES, outcomes.T, strict=True)) | {"episode": np.cumsum(ends, dtype=float) - ends}
        spaces = {"observation_space": observation_space, "action_space": action_space}
        info = DatasetInfo.model_validate({"rows": self.steps, "extra_columns": tuple(extras), **spaces})
        observations, actions = observations + layout.starts(observation_space), actions + layout.starts(action_space)
        return Dataset(info, observations, actions, extras, np.arange(self.steps) + 1).fitted(**spaces)

    def close(self) -> None:
        self.collector.close()

    def _iterate(self, points: list[Point]) -> None:
        before, every = self.steps, -(-self.total_steps // 100)
        r = self.collector.collect(GREEDY if self.spec.deterministic else SAMPLE)
        controls = self.policy.distribution.controls(r.actions)
        rows = np.column_stack(
            [r.observations[:, : self.spec.observation_space.width], controls, r.rewards, r.terminated, r.truncated]
        )
        self.table[before : self.steps] = rows[: self.steps - before]
        if self.done or self.steps // every > before // every:
            points += self._points(self.collector.metrics())
