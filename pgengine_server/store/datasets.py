"""Datasets. One never changes, and its rows outlive its deletion for as long as a job that learns from it exists."""

import secrets
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from pgengine_server.store import blobs, paging
from pgengine_server.store.database import Database
from pgengine_server.store.errors import NotFound
from pgengine_server.store.paging import Page
from pgengine_server.store.tables.core import dataset_chunks, datasets, jobs
from pgengine_server.store.tables.experiments import experiments

_UPLOAD_SECONDS = 3600
_LISTED = datasets.c.purge_at.is_(None)


@dataclass(frozen=True)
class Dataset:
    number: int
    id: str
    name: str | None
    job_id: str | None
    """The job that recorded it."""
    size: int
    info: dict[str, Any]
    created_at: datetime


_SELECT = sa.select(*(datasets.c[field.name] for field in fields(Dataset))).where(_LISTED)


def create(db: Database, data: bytes, info: dict[str, Any], name: str | None) -> Dataset:
    dataset_id = stage(db, data, info, name)
    with db.write() as connection:
        publish(connection, dataset_id)
        return find(connection, dataset_id)


def stage(db: Database, data: bytes, info: dict[str, Any], name: str | None, job_id: str | None = None) -> str:
    """Store a dataset unseen, a chunk per transaction. Unless it is published, it is purged."""
    dataset_id = f"data_{secrets.token_hex(12)}"
    row = {"id": dataset_id, "name": name, "job_id": job_id, "size": len(data), "info": info}
    # Durable, or a crash of the database between two of these would leave a hole in a dataset that is then published.
    with db.write() as connection:
        connection.execute(datasets.insert().values(**row, created_at=db.now(), purge_at=db.now(_UPLOAD_SECONDS)))
    for chunk in blobs.split(data, dataset=dataset_id):
        with db.write() as connection:
            connection.execute(dataset_chunks.insert(), [chunk])
    return dataset_id


def publish(connection: sa.Connection, dataset_id: str) -> None:
    connection.execute(datasets.update().where(datasets.c.id == dataset_id).values(purge_at=None))


def find(connection: sa.Connection, dataset_id: str, *, lock: bool = False) -> Dataset:
    query = _SELECT.where(datasets.c.id == dataset_id)
    row = connection.execute(query.with_for_update(read=True) if lock else query).first()
    if row is None:
        raise _missing(dataset_id)
    return Dataset(*row)


def get(db: Database, dataset_id: str) -> Dataset:
    with db.read() as connection:
        return find(connection, dataset_id)


def page(db: Database, *, limit: int = 100, cursor: str | None = None) -> Page[Dataset]:
    """Newest first."""
    with db.read() as connection:
        return paging.read(connection, _SELECT, datasets.c.number, limit, cursor).of(Dataset)


def file(db: Database, dataset_id: str) -> bytes:
    """The rows of a dataset that `get` gave, or that a job holds on to."""
    query = sa.select(dataset_chunks.c.data).where(dataset_chunks.c.dataset == dataset_id)
    with db.read() as connection:
        data = b"".join(connection.scalars(query.order_by(dataset_chunks.c.position)))
    if not data:
        raise _missing(dataset_id)
    return data


def listed_file(db: Database, dataset_id: str) -> bytes:
    """NotFound once it is deleted, even while a job holds on to it."""
    return file(db, get(db, dataset_id).id)


def delete(db: Database, dataset_id: str) -> None:
    with db.write() as connection:
        unlist = datasets.update().where(datasets.c.id == dataset_id, _LISTED).values(purge_at=db.now())
        if not connection.execute(unlist).rowcount:
            raise _missing(dataset_id)
    purge(db)


def purge(db: Database) -> None:
    """Remove what was deleted or never published, once no job or running experiment needs it."""
    unneeded = (datasets.c.purge_at <= db.now()) & ~sa.exists().where(jobs.c.dataset == datasets.c.id)
    drawn_on = experiments.c.job["dataset"].as_string() == datasets.c.id
    unneeded &= ~sa.exists().where(experiments.c.status == "running", drawn_on)
    with db.read() as connection:
        if connection.execute(sa.select(datasets.c.id).where(unneeded)).first() is None:
            return
    with db.write() as connection:
        connection.execute(datasets.delete().where(unneeded))


def _missing(dataset_id: str) -> NotFound:
    return NotFound(f"there is no dataset {dataset_id[:100]!r}")
