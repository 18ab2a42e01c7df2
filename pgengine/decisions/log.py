"""Logged decisions as a dataset, and as the arrays that learning and estimating work on."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pgengine.datasets import layout
from pgengine.datasets.dataset import Dataset, DatasetInfo
from pgengine.decisions import options
from pgengine.kernels.compile import Ints, Matrix64, Vector64
from pgengine.policy_info import LogMark
from pgengine.spaces import Space


def pack(observations: Matrix64, actions: Matrix64, propensities: Vector64, allowed: Matrix64) -> list[bytes]:
    """A record for each decision, with a bit for each option's mask."""
    numbers = np.column_stack([observations, actions, propensities]).astype("<f8", order="C").view(np.uint8)
    return [row.tobytes() for row in np.hstack([numbers, np.packbits(allowed > 0, axis=1)])]


def unpack(records: bytes | bytearray, observation_space: Space, action_space: Space) -> list[Any]:
    """What `pack` was given, from its records joined together."""
    seen, count = observation_space.width, int(action_space.columns.choices.sum())
    fields = [("", "<f8", (seen,)), ("", "<f8", (action_space.width,)), ("", "<f8"), ("", "u1", (-(-count // 8),))]
    table = np.frombuffer(records, np.dtype(fields))
    return [table["f0"], table["f1"], table["f2"], np.unpackbits(table["f3"], axis=1, count=count)]


def mask_columns(records: bytes, observation_space: Space, action_space: Space) -> int:
    """How many a dataset needs for these records."""
    allowed = unpack(records, observation_space, action_space)[-1]
    return 0 if allowed.all() else len(allowed.T)


def as_dataset(
    records: bytes | bytearray,
    outcomes: Matrix64,
    observation_space: Space,
    action_space: Space,
    log: str,
    deployment: str,
) -> Dataset:
    """`outcomes` has each record's time, episode and reward. Rows come out by episode, each in the order of time."""
    order = outcomes[:, 1].argsort(kind="stable")
    observations, actions, propensities, allowed = (
        part[order] for part in unpack(records, observation_space, action_space)
    )
    times, episodes, rewards = outcomes[order].T
    extras = {"reward": rewards, "propensity": propensities, "episode": episodes, "time": times}
    if not allowed.all():
        extras |= {f"mask_{option}": column.astype(np.float64) for option, column in enumerate(allowed.T)}
    info = DatasetInfo(
        rows=len(order),
        observation_space=observation_space,
        action_space=action_space,
        extra_columns=tuple(extras),
        log=LogMark(id=log, deployment=deployment, until=times.max()),
    )
    observations += layout.starts(observation_space)
    return Dataset(info, observations, actions + layout.starts(action_space), extras, np.arange(len(order)) + 1)


@dataclass(frozen=True, eq=False)
class Log:
    """An episode's rows are together, in the order of time. A decision on its own is an episode of one."""

    observations: Matrix64
    actions: Matrix64
    allowed: Matrix64
    propensities: Vector64
    rewards: Vector64
    first: NDArray[np.bool_]
    """Whether each row starts an episode."""

    @classmethod
    def of(cls, dataset: Dataset, observation_space: Space, action_space: Space) -> Self:
        rows, extras = dataset.demonstrations(observation_space, action_space), dataset.extras
        masks = [values for name, values in extras.items() if name.startswith("mask_")]
        shape = dataset.info.rows, int(action_space.columns.choices.sum())
        allowed = np.column_stack(masks) if masks else np.broadcast_to(1.0, shape)
        return cls(rows.observations, rows.actions, allowed, extras["propensity"], extras["reward"], _first(dataset))

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def episodes(self) -> Ints:
        """Each row's episode, from 0."""
        return np.cumsum(self.first) - 1

    @cached_property
    def returns(self) -> Vector64:
        """The rewards from each row to its episode's end."""
        return self.by_episode(self.rewards)[self.episodes] - self.so_far(self.rewards) + self.rewards

    def by_episode(self, values: Vector64) -> Vector64:
        return np.add.reduceat(values, self.first.nonzero()[0])

    def so_far(self, values: Vector64, operation: np.ufunc = np.add) -> Vector64:
        """The running sum, or product, within each episode: by doubling, so that none is rounded by another's size."""
        running, span = values.copy(), 1
        while len(later := (self.episodes[span:] == self.episodes[:-span]).nonzero()[0] + span):
            running[later] = operation(running[later], running[later - span])
            span *= 2
        return running

    def ratios(self, choices: Ints, probabilities: Matrix64) -> Vector64:
        """π(a|s) over the propensity, for a policy with these probabilities of the options."""
        taken: Vector64 = probabilities[options.places(choices, self.actions)].prod(axis=1)
        return taken / self.propensities

    def deal(self, parts: int, rng: np.random.Generator) -> Ints:
        """For each row, one of `parts` numbers, dealt evenly and at random to whole episodes."""
        return rng.permutation(int(self.first.sum()))[self.episodes] % parts


def unseen(dataset: Dataset, trained_on: tuple[LogMark, ...]) -> NDArray[np.bool_]:
    """The rows of the episodes that began after the last decision that a policy, or any ancestor, was trained on."""
    assert dataset.info.log
    until = max((mark.until for mark in trained_on if mark.id == dataset.info.log.id), default=-np.inf)
    first = _first(dataset)
    began: Vector64 = dataset.extras["time"][first][np.cumsum(first) - 1]
    return began > until


def _first(dataset: Dataset) -> NDArray[np.bool_]:
    first: NDArray[np.bool_] = np.diff(dataset.extras["episode"], prepend=-1) != 0
    return first
