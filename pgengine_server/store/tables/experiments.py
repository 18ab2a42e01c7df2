"""Experiments and their trials; running totals."""

import sqlalchemy as sa

from pgengine_server.store.tables.columns import JSON, Instant, Text, metadata, serial

experiments = sa.Table(
    "experiments",
    metadata,
    serial(),
    sa.Column("id", Text, nullable=False, unique=True),
    sa.Column("name", Text),
    sa.Column("environment", Text),
    sa.Column("algorithm", Text, nullable=False),
    sa.Column("seeds", sa.Integer, nullable=False),
    sa.Column("seed", sa.BigInteger, nullable=False),
    sa.Column("search", JSON),
    sa.Column("job", JSON, nullable=False),  # the request, with its policy's checkpoint
    sa.Column("described", JSON, nullable=False),  # its environment and policy, as the API found them
    sa.Column("idempotency_key", Text, unique=True),
    sa.Column("request_hash", Text),
    sa.Column("status", Text, nullable=False, index=True),
    sa.Column("error", Text),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("finished_at", Instant),
    sqlite_autoincrement=True,
)

trials = sa.Table(
    "trials",
    metadata,
    sa.Column("experiment", Text, sa.ForeignKey("experiments.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("hyperparameters", JSON, nullable=False),
    sa.Column("job_id", Text),
    sa.Column("judged", sa.Integer, nullable=False, default=0),  # the tenths of its training that the pruner has seen
    sa.Column("outcome", JSON),  # copied from the job once it has ended, since a job can be resumed or deleted
)

totals = sa.Table(
    "totals",
    metadata,
    sa.Column("name", Text, primary_key=True),
    sa.Column("value", sa.BigInteger, nullable=False),
)
