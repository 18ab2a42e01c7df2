"""What jobs report: curves and events."""

import sqlalchemy as sa
from alembic import op

from pgengine_server.migrations.columns import TIME, of_job, optional, required

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "points",
        *required(job=sa.BigInteger, name=sa.Text, step=sa.BigInteger, time=sa.Double),
        *optional(value=sa.Double),
        sa.PrimaryKeyConstraint("job", "name", "step", name="pk_points"),
        of_job("points"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "peaks",
        *required(job=sa.BigInteger, name=sa.Text, level=sa.Integer, step=sa.BigInteger, time=sa.Double),
        *optional(value=sa.Double),
        sa.PrimaryKeyConstraint("job", "name", "level", "step", name="pk_peaks"),
        of_job("peaks"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "curves",
        *required(job=sa.BigInteger, name=sa.Text, points=sa.BigInteger, outline=sa.JSON),
        sa.PrimaryKeyConstraint("job", "name", name="pk_curves"),
        of_job("curves"),
    )
    op.create_table(
        "changes",
        *required(job_id=sa.Text, revision=sa.BigInteger, deleted=sa.Boolean),
        sa.PrimaryKeyConstraint("job_id", name="pk_changes"),
        sa.Index("ix_changes_revision", "revision"),
        sa.Index("ix_changes_deleted_revision", "deleted", "revision"),
    )
    metrics = sa.text("type = 'metrics'")
    op.create_table(
        "events",
        *required(job=sa.BigInteger, number=sa.BigInteger, type=sa.Text, data=sa.JSON, time=TIME),
        sa.PrimaryKeyConstraint("job", "number", name="pk_events"),
        of_job("events"),
        sa.Index("ix_events_time", "time", sqlite_where=metrics, postgresql_where=metrics),
    )


def downgrade() -> None:
    for table in ("events", "changes", "curves", "peaks", "points"):
        op.drop_table(table)
