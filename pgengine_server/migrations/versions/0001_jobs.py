"""Datasets; jobs with their checkpoints; workers; queries in flight."""

import sqlalchemy as sa
from alembic import op

from pgengine_server.migrations.columns import SERIAL, TIME, of_job, optional, required

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "datasets",
        *required(number=SERIAL, id=sa.Text),
        *required(size=sa.BigInteger, info=sa.JSON, created_at=TIME),
        *optional(name=sa.Text, job_id=sa.Text, purge_at=TIME),
        sa.PrimaryKeyConstraint("number", name="pk_datasets"),
        sa.UniqueConstraint("id", name="uq_datasets_id"),
        sa.Index("ix_datasets_purge_at", "purge_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "dataset_chunks",
        *required(dataset=sa.Text, position=sa.Integer, data=sa.LargeBinary),
        sa.PrimaryKeyConstraint("dataset", "position", name="pk_dataset_chunks"),
        sa.ForeignKeyConstraint(["dataset"], ["datasets.id"], name="fk_dataset_chunks_dataset", ondelete="CASCADE"),
    )
    op.create_table(
        "jobs",
        *required(number=SERIAL, id=sa.Text, kind=sa.Text),
        *optional(name=sa.Text, environment=sa.Text, algorithm=sa.Text, idempotency_key=sa.Text, request_hash=sa.Text),
        *required(spec=sa.JSON, status=sa.Text, steps=sa.BigInteger, total_steps=sa.BigInteger),
        *optional(status_reason=sa.Text, error=sa.JSON, policy_id=sa.Text, evaluation=sa.JSON, backend=sa.Text),
        *required(reproducible=sa.Boolean, last_event=sa.BigInteger, pause_requested=sa.Boolean),
        *required(token=sa.BigInteger, crashes=sa.Integer, state_step=sa.BigInteger),
        *optional(state_blob=sa.Text, worker_id=sa.Text, lease_expires_at=TIME),
        *required(created_at=TIME),
        *optional(queued_at=TIME, started_at=TIME, finished_at=TIME),
        *optional(dataset=sa.Text, dataset_id=sa.Text, result=sa.JSON, experiment_id=sa.Text),
        sa.PrimaryKeyConstraint("number", name="pk_jobs"),
        sa.ForeignKeyConstraint(["dataset"], ["datasets.id"], name="fk_jobs_dataset"),
        sa.Index("ix_jobs_dataset", "dataset"),
        sa.Index("ix_jobs_experiment_id", "experiment_id"),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
        sa.Index("ix_jobs_status_queued_at", "status", "queued_at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "checkpoints",
        *required(id=sa.Text, step=sa.BigInteger, size=sa.BigInteger, info=sa.JSON),
        *optional(job=sa.BigInteger, name=sa.Text, samples=sa.JSON),
        *optional(evaluation=sa.JSON, greedy=sa.JSON, sampled=sa.JSON, confirmed=sa.JSON),
        *required(rewound=sa.Boolean, pruned=sa.Boolean, created_at=TIME),
        sa.PrimaryKeyConstraint("id", name="pk_checkpoints"),
        of_job("checkpoints"),
        sa.Index("ix_checkpoints_job_step", "job", "step"),
    )
    op.create_table(
        "pins",
        *required(checkpoint=sa.Text, holder=sa.Text),
        sa.PrimaryKeyConstraint("checkpoint", "holder", name="pk_pins"),
        sa.ForeignKeyConstraint(["checkpoint"], ["checkpoints.id"], name="fk_pins_checkpoint"),
    )
    op.create_table(
        "chunks",
        *required(blob=sa.Text, position=sa.Integer, data=sa.LargeBinary),
        *optional(job=sa.BigInteger),
        sa.PrimaryKeyConstraint("blob", "position", name="pk_chunks"),
        of_job("chunks"),
        sa.Index("ix_chunks_job", "job"),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE chunks ALTER COLUMN data SET STORAGE EXTERNAL")  # weights do not compress
    op.create_table(
        "workers",
        *required(id=sa.Text, queue=sa.Text, host=sa.Text, pid=sa.Integer, process_started=sa.Double, seen_at=TIME),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "queries",
        *required(id=sa.Text, operation=sa.Text, checkpoint_id=sa.Text, expires_at=TIME),
        *optional(request=sa.LargeBinary, reply=sa.LargeBinary),
        sa.PrimaryKeyConstraint("id", name="pk_queries"),
    )


def downgrade() -> None:
    for table in ("queries", "workers", "chunks", "pins", "checkpoints", "jobs", "dataset_chunks", "datasets"):
        op.drop_table(table)
