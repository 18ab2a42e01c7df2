"""Deployments. Each change locks the row, raises the version, moves the pins and joins the history, all at once."""

import secrets
import zlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import orjson
import sqlalchemy as sa

from pgengine_server.store import checkpoints, paging, retention
from pgengine_server.store.checkpoints import Checkpoint
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Conflict, NotFound
from pgengine_server.store.paging import Page
from pgengine_server.store.tables.deployments import decisions, deployments, history

Change = Literal["create", "promote", "rollback", "trial", "end_trial", "settings"]
LookUp = Callable[[str], Checkpoint]


@dataclass(frozen=True)
class Deployment:
    number: int
    name: str
    log_id: str
    version: int
    policy_id: str
    trial: dict[str, Any] | None
    """{policy_id, share}"""
    previous: list[str]
    """What rollbacks go to, the next first."""
    keep_previous: int
    logging: dict[str, Any] | None
    observation_space: dict[str, Any] | None
    action_space: dict[str, Any] | None
    created_at: datetime
    updated_at: datetime

    @property
    def serving(self) -> list[str]:
        return [self.policy_id, self.trial["policy_id"]] if self.trial else [self.policy_id]

    @cached_property
    def spaces(self) -> int:
        """Tells its decisions from any that were logged before its spaces changed."""
        return zlib.crc32(orjson.dumps([self.observation_space, self.action_space], option=orjson.OPT_SORT_KEYS))


_COLUMNS = [deployments.c[field.name] for field in fields(Deployment)]


def create(db: Database, name: str, values: dict[str, Any], note: str | None = None) -> Deployment:
    """`values` are policy_id, logging, keep_previous and the spaces."""
    with db.write() as connection:
        new = {"name": name, "log_id": f"log_{secrets.token_hex(12)}", "version": 1, "previous": []}
        insert = db.insert(deployments).values(**new, **values, created_at=db.now(), updated_at=db.now())
        row = connection.execute(insert.on_conflict_do_nothing().returning(*_COLUMNS)).first()
        if row is None:
            raise _taken(name)
        return _record(connection, Deployment(*row), set(), "create", note)


def check_free(db: Database, name: str) -> None:
    with db.read() as connection:
        if connection.scalar(sa.select(sa.exists().where(deployments.c.name == name))):
            raise _taken(name)


def _taken(name: str) -> Conflict:
    return Conflict(f"there is a deployment {name!r} already; promote a policy to change it")


def change(
    db: Database,
    name: str,
    kind: Change,
    edit: Callable[[Deployment, LookUp], dict[str, Any]],
    note: str | None = None,
    expected_version: int | None = None,
) -> Deployment:
    """`edit` gives the new values of the locked deployment. If they change nothing, nothing is recorded."""
    with db.write() as connection:
        old = find(connection, name, key_share=True)
        if expected_version not in (None, old.version):
            raise Conflict(f"the deployment has been changed: it is at version {old.version}, not {expected_version}")
        values: dict[str, Any] = {"previous": old.previous} | edit(
            old, lambda policy: checkpoints.find(connection, policy)
        )
        values["previous"] = values["previous"][: values.get("keep_previous", old.keep_previous)]
        if all(getattr(old, field) == value for field, value in values.items()):
            return old
        update = deployments.update().filter_by(number=old.number).returning(*_COLUMNS)
        row = connection.execute(update.values(**values, version=old.version + 1, updated_at=db.now())).one()
        return _record(connection, Deployment(*row), {*old.serving, *old.previous}, kind, note)


def get(db: Database, name: str) -> Deployment:
    with db.read() as connection:
        return find(connection, name)


def target(db: Database, name: str) -> tuple[Deployment | None, list[Checkpoint]]:
    """What a query for `name` goes to: a checkpoint, or a deployment with its policy and any trial's."""
    with db.read() as connection:
        deployment = find(connection, name) if checkpoints.is_deployment(name) else None
        return deployment, [
            checkpoints.find(connection, each) for each in (deployment.serving if deployment else [name])
        ]


def page(db: Database, *, limit: int = 100, cursor: str | None = None) -> Page[sa.Row[Any]]:
    """Newest first."""
    with db.read() as connection:
        return paging.read(connection, sa.select(deployments), deployments.c.number, limit, cursor)


def changes(db: Database, name: str, *, limit: int = 100, cursor: str | None = None) -> Page[sa.Row[Any]]:
    """Newest first."""
    with db.read() as connection:
        query = sa.select(history).filter_by(deployment=find(connection, name).number)
        return paging.read(connection, query, history.c.version, limit, cursor)


def delete(db: Database, name: str, *, discard_log: bool = False) -> None:
    with db.write() as connection:
        number = find(connection, name, key_share=False).number
        if not discard_log and connection.scalar(sa.select(sa.exists().where(decisions.c.deployment == number))):
            raise Conflict("the deployment has logged decisions; to delete them with it, give discard_log=true")
        retention.unpin(connection, _holder(name))
        connection.execute(deployments.delete().filter_by(number=number))


def find(connection: sa.Connection, name: str, **lock: Any) -> Deployment:
    """`lock` has the arguments of FOR UPDATE, if it is to be locked."""
    query = sa.select(*_COLUMNS).where(deployments.c.name == name)
    row = connection.execute(query.with_for_update(**lock) if lock else query).first()
    if row is None:
        raise NotFound(f"there is no deployment {name[:100]!r}")
    return Deployment(*row)


def _record(connection: sa.Connection, new: Deployment, held: set[str], kind: Change, note: str | None) -> Deployment:
    needed = {*new.serving, *new.previous}
    for checkpoint_id in sorted(needed - held):
        retention.pin(connection, checkpoint_id, _holder(new.name))
    for checkpoint_id in held - needed:
        retention.unpin(connection, _holder(new.name), checkpoint_id)
    shown = {field: getattr(new, field) for field in ("version", "policy_id", "trial", "logging")}
    entry = {"deployment": new.number, "change": kind, "note": note, "created_at": new.updated_at}
    connection.execute(history.insert().values(entry | shown))
    return new


def _holder(name: str) -> str:
    return f"deployment {name!r}"
