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
        "events",
        *required(job=sa.BigInteger, number=sa.BigInteger, type=sa.Text, data=sa.JSON, time=TIME),
        sa.PrimaryKeyConstraint("job", "number", name="pk_events"),
        of_job("events"),
    )


def downgrade() -> None:
    for table in ("events", "points"):
        op.drop_table(table)
