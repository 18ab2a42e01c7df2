"""Saved policies. A checkpoint never changes, so its id is a safe cache key."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pgengine_server.store import blobs, jobs, paging
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Conflict, NotFound
from pgengine_server.store.paging import Page
from pgengine_server.store.tables import core
from pgengine_server.store.tables.core import checkpoints
from pgengine_server.store.tables.deployments import deployments


@dataclass(frozen=True)
class Checkpoint:
    job_id: str | None
    """None for a policy that no job made."""
    id: str
    name: str | None
    step: int
    size: int
    """Of the policy file, in bytes."""
    info: dict[str, Any]
    """The policy's PolicyInfo, to describe it without loading it."""
    evaluation: dict[str, Any] | None
    """The better of `greedy` and `sampled`."""
    greedy: dict[str, Any] | None
    sampled: dict[str, Any] | None
    confirmed: dict[str, Any] | None
    """On fresh episodes; set if this was the job's best when it was made."""
    samples: list[dict[str, Any]] | None
    pruned: bool
    """Whether its file has been deleted to save room."""
    created_at: datetime


SELECT = sa.select(core.jobs.c.id, *(checkpoints.c[field.name] for field in fields(Checkpoint)[1:])).join_from(
    checkpoints, core.jobs, isouter=True
)


def page(db: Database, job_id: str, *, limit: int = 1000, cursor: str | None = None) -> Page[Checkpoint]:
    """A job's checkpoints, by rising step."""
    with db.read() as connection:
        query = SELECT.where(checkpoints.c.job == jobs.find(connection, job_id).number, ~checkpoints.c.rewound)
        return paging.read(connection, query, checkpoints.c.step, limit, cursor, rising=True).of(Checkpoint)


def resolve(db: Database, policy: str) -> Checkpoint:
    """The checkpoint with this id, this job's best so far, or this deployment's. Conflict if the job has none yet."""
    with db.read() as connection:
        return find(connection, policy)


def is_deployment(policy: str) -> bool:
    return not policy.startswith(("job_", "ckpt_"))


def find(connection: sa.Connection, policy: str) -> Checkpoint:
    if policy.startswith("job_"):
        job = jobs.find(connection, policy)
        if job.policy_id is None:
            raise Conflict(f"the job is {job.status} and has no evaluated checkpoint yet")
        policy = job.policy_id
    deployed = sa.select(deployments.c.policy_id).filter_by(name=policy).scalar_subquery()
    row = connection.execute(SELECT.where(checkpoints.c.id == (deployed if is_deployment(policy) else policy))).first()
    if row is None:
        raise _missing(policy)
    if row.pruned:
        raise NotFound(f"{policy} was pruned to save room; its job's best and newest checkpoints are kept")
    return Checkpoint(*row)


def file(db: Database, checkpoint_id: str) -> bytes:
    """The policy file of a checkpoint that `resolve` gave."""
    with db.read() as connection:
        data = blobs.read(connection, checkpoint_id)
    if data is None:
        raise _missing(checkpoint_id)
    return data


def _missing(policy: str) -> NotFound:
    return NotFound(f"there is no policy {policy[:100]!r}")
