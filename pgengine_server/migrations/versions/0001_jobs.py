"""Datasets; jobs with their curves, events and checkpoints; workers; queries in flight."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_TIME = sa.DateTime(timezone=True)


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name, type_ in types.items()]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_) for name, type_ in types.items()]


def _of_job(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["job"], ["jobs.number"], name=f"fk_{table}_job", ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "datasets",
        *_required(number=sa.BigInteger().with_variant(sa.Integer, "sqlite"), id=sa.Text),
        *_required(size=sa.BigInteger, info=sa.JSON, created_at=_TIME),
        *_optional(name=sa.Text, job_id=sa.Text, purge_at=_TIME),
        sa.PrimaryKeyConstraint("number", name="pk_datasets"),
        sa.UniqueConstraint("id", name="uq_datasets_id"),
        sa.Index("ix_datasets_purge_at", "purge_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "dataset_chunks",
        *_required(dataset=sa.Text, position=sa.Integer, data=sa.LargeBinary),
        sa.PrimaryKeyConstraint("dataset", "position", name="pk_dataset_chunks"),
        sa.ForeignKeyConstraint(["dataset"], ["datasets.id"], name="fk_dataset_chunks_dataset", ondelete="CASCADE"),
    )
    op.create_table(
        "jobs",
        *_required(number=sa.BigInteger().with_variant(sa.Integer, "sqlite"), id=sa.Text, kind=sa.Text),
        *_optional(name=sa.Text, environment=sa.Text, algorithm=sa.Text, idempotency_key=sa.Text, request_hash=sa.Text),
        *_required(spec=sa.JSON, status=sa.Text, steps=sa.BigInteger, total_steps=sa.BigInteger),
        *_optional(status_reason=sa.Text, error=sa.JSON, policy_id=sa.Text, evaluation=sa.JSON, backend=sa.Text),
        *_required(reproducible=sa.Boolean, last_event=sa.BigInteger, pause_requested=sa.Boolean),
        *_required(token=sa.BigInteger, crashes=sa.Integer, state_step=sa.BigInteger),
        *_optional(state_blob=sa.Text, worker_id=sa.Text, lease_expires_at=_TIME),
        *_required(created_at=_TIME, queued_at=_TIME),
        *_optional(started_at=_TIME, finished_at=_TIME),
        *_optional(dataset=sa.Text, dataset_id=sa.Text, result=sa.JSON),
        sa.PrimaryKeyConstraint("number", name="pk_jobs"),
        sa.ForeignKeyConstraint(["dataset"], ["datasets.id"], name="fk_jobs_dataset"),
        sa.Index("ix_jobs_dataset", "dataset"),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
        sa.Index("ix_jobs_status_queued_at", "status", "queued_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "points",
        *_required(job=sa.BigInteger, name=sa.Text, step=sa.BigInteger, time=sa.Double),
        *_optional(value=sa.Double),
        sa.PrimaryKeyConstraint("job", "name", "step", name="pk_points"),
        _of_job("points"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "events",
        *_required(job=sa.BigInteger, number=sa.BigInteger, type=sa.Text, data=sa.JSON, time=_TIME),
        sa.PrimaryKeyConstraint("job", "number", name="pk_events"),
        _of_job("events"),
    )
    op.create_table(
        "checkpoints",
        *_required(id=sa.Text, job=sa.BigInteger, step=sa.BigInteger, size=sa.BigInteger, info=sa.JSON),
        *_optional(evaluation=sa.JSON, greedy=sa.JSON, sampled=sa.JSON, confirmed=sa.JSON),
        *_required(rewound=sa.Boolean, created_at=_TIME),
        sa.PrimaryKeyConstraint("id", name="pk_checkpoints"),
        _of_job("checkpoints"),
        sa.Index("ix_checkpoints_job_step", "job", "step"),
    )
    op.create_table(
        "chunks",
        *_required(blob=sa.Text, position=sa.Integer, job=sa.BigInteger, data=sa.LargeBinary),
        sa.PrimaryKeyConstraint("blob", "position", name="pk_chunks"),
        _of_job("chunks"),
        sa.Index("ix_chunks_job", "job"),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE chunks ALTER COLUMN data SET STORAGE EXTERNAL")  # weights do not compress
    op.create_table(
        "workers",
        *_required(id=sa.Text, queue=sa.Text, host=sa.Text, pid=sa.Integer, process_started=sa.Double, seen_at=_TIME),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "queries",
        *_required(id=sa.Text, checkpoint_id=sa.Text, expires_at=_TIME),
        *_optional(request=sa.LargeBinary, reply=sa.LargeBinary),
        sa.PrimaryKeyConstraint("id", name="pk_queries"),
    )


def downgrade() -> None:
    for table in (
        "queries",
        "workers",
        "chunks",
        "checkpoints",
        "events",
        "points",
        "jobs",
        "dataset_chunks",
        "datasets",
    ):
        op.drop_table(table)
