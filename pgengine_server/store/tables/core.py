"""Datasets; jobs with their checkpoints; workers; queries in flight."""

import sqlalchemy as sa

from pgengine_server.store.tables.columns import JSON, Instant, Text, metadata, of_job, serial

datasets = sa.Table(
    "datasets",
    metadata,
    serial(),
    sa.Column("id", Text, nullable=False, unique=True),
    sa.Column("name", Text),
    sa.Column("job_id", Text),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("info", JSON, nullable=False),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("purge_at", Instant, index=True),  # set while it is being stored, and once it is deleted
    sqlite_autoincrement=True,
)

dataset_chunks = sa.Table(
    "dataset_chunks",
    metadata,
    sa.Column("dataset", Text, sa.ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

jobs = sa.Table(
    "jobs",
    metadata,
    serial(),
    sa.Column("id", Text, nullable=False, unique=True),
    sa.Column("kind", Text, nullable=False),
    sa.Column("name", Text),
    sa.Column("environment", Text),
    sa.Column("algorithm", Text),
    sa.Column("spec", JSON, nullable=False),
    sa.Column("dataset", Text, sa.ForeignKey("datasets.id"), index=True),  # that it learns from
    sa.Column("experiment_id", Text, index=True),
    sa.Column("idempotency_key", Text, unique=True),
    sa.Column("request_hash", Text),
    sa.Column("status", Text, nullable=False),
    sa.Column("status_reason", Text),
    sa.Column("error", JSON),
    sa.Column("steps", sa.BigInteger, nullable=False, default=0),
    sa.Column("total_steps", sa.BigInteger, nullable=False),
    sa.Column("policy_id", Text),
    sa.Column("evaluation", JSON),
    sa.Column("dataset_id", Text),  # that it has recorded
    sa.Column("result", JSON),
    sa.Column("reproducible", sa.Boolean, nullable=False, default=True),
    sa.Column("backend", Text),
    sa.Column("last_event", sa.BigInteger, nullable=False, default=0),
    sa.Column("pause_requested", sa.Boolean, nullable=False, default=False),
    sa.Column("token", sa.BigInteger, nullable=False, default=0),
    sa.Column("worker_id", Text),
    sa.Column("lease_expires_at", Instant),
    sa.Column("crashes", sa.Integer, nullable=False, default=0),
    sa.Column("state_blob", Text),
    sa.Column("state_step", sa.BigInteger, nullable=False, default=0),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("queued_at", Instant),  # null while it stands aside until its simulators send more
    sa.Column("started_at", Instant),
    sa.Column("finished_at", Instant),
    sa.Index(None, "status", "queued_at"),
    sqlite_autoincrement=True,
)

checkpoints = sa.Table(
    "checkpoints",
    metadata,
    sa.Column("id", Text, primary_key=True),  # also names the policy's blob
    of_job(nullable=True),  # null for a policy that no job made
    sa.Column("name", Text),
    sa.Column("step", sa.BigInteger, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("info", JSON, nullable=False),
    sa.Column("evaluation", JSON),
    sa.Column("greedy", JSON),
    sa.Column("sampled", JSON),
    sa.Column("confirmed", JSON),
    sa.Column("samples", JSON),
    sa.Column("rewound", sa.Boolean, nullable=False, default=False),
    sa.Column("pruned", sa.Boolean, nullable=False, default=False),
    sa.Column("created_at", Instant, nullable=False),
    sa.Index(None, "job", "step"),
)

pins = sa.Table(
    "pins",
    metadata,
    sa.Column("checkpoint", Text, sa.ForeignKey("checkpoints.id"), primary_key=True),
    sa.Column("holder", Text, primary_key=True),
)

chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("blob", Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    of_job(nullable=True, index=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", Text, primary_key=True),
    sa.Column("queue", Text, nullable=False),
    sa.Column("host", Text, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("process_started", sa.Double, nullable=False),  # tells this process from a later one with its pid
    sa.Column("seen_at", Instant, nullable=False),
)

queries = sa.Table(
    "queries",
    metadata,
    sa.Column("id", Text, primary_key=True),
    sa.Column("operation", Text, nullable=False),
    sa.Column("checkpoint_id", Text, nullable=False),
    sa.Column("expires_at", Instant, nullable=False),
    sa.Column("request", sa.LargeBinary),
    sa.Column("reply", sa.LargeBinary),
)
