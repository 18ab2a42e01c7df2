"""Experiments and their trials; running totals."""

import sqlalchemy as sa
from alembic import op

from pgengine_server.migrations.columns import SERIAL, TIME, optional, required

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "experiments",
        *required(number=SERIAL, id=sa.Text, algorithm=sa.Text, seeds=sa.Integer, seed=sa.BigInteger),
        *required(job=sa.JSON, described=sa.JSON, status=sa.Text, created_at=TIME),
        *optional(name=sa.Text, environment=sa.Text, search=sa.JSON, idempotency_key=sa.Text, request_hash=sa.Text),
        *optional(error=sa.Text, finished_at=TIME),
        sa.PrimaryKeyConstraint("number", name="pk_experiments"),
        sa.UniqueConstraint("id", name="uq_experiments_id"),
        sa.UniqueConstraint("idempotency_key", name="uq_experiments_idempotency_key"),
        sa.Index("ix_experiments_status", "status"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "trials",
        *required(experiment=sa.Text, number=sa.Integer, hyperparameters=sa.JSON, judged=sa.Integer),
        *optional(job_id=sa.Text, outcome=sa.JSON),
        sa.PrimaryKeyConstraint("experiment", "number", name="pk_trials"),
        sa.ForeignKeyConstraint(["experiment"], ["experiments.id"], name="fk_trials_experiment", ondelete="CASCADE"),
    )
    op.create_table(
        "totals", *required(name=sa.Text, value=sa.BigInteger), sa.PrimaryKeyConstraint("name", name="pk_totals")
    )


def downgrade() -> None:
    for table in ("totals", "trials", "experiments"):
        op.drop_table(table)
