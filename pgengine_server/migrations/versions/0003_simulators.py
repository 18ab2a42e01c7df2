"""What passes between remote simulators and a job's learner."""

import sqlalchemy as sa
from alembic import op

from pgengine_server.migrations.columns import TIME, of_job, required

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "feeds",
        *required(job=sa.BigInteger, version=sa.BigInteger, mode=sa.Integer, most_steps=sa.BigInteger),
        *required(simulators=sa.BigInteger, chunks=sa.BigInteger, steps=sa.BigInteger),
        sa.PrimaryKeyConstraint("job", name="pk_feeds"),
        of_job("feeds"),
    )
    op.create_table(
        "live_policies",
        *required(job=sa.BigInteger, data=sa.LargeBinary),
        sa.PrimaryKeyConstraint("job", name="pk_live_policies"),
        of_job("live_policies"),
    )
    op.create_table(
        "simulators",
        *required(job=sa.BigInteger, number=sa.BigInteger, copies=sa.Integer, exchanges=sa.BigInteger),
        *required(steps=sa.BigInteger, connected_at=TIME, seen_at=TIME),
        sa.PrimaryKeyConstraint("job", "number", name="pk_simulators"),
        of_job("simulators"),
    )
    op.create_table(
        "experience",
        *required(job=sa.BigInteger, number=sa.BigInteger, data=sa.LargeBinary),
        sa.PrimaryKeyConstraint("job", "number", name="pk_experience"),
        of_job("experience"),
    )
    if op.get_bind().dialect.name == "postgresql":
        for table in ("live_policies", "experience"):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN data SET STORAGE EXTERNAL")


def downgrade() -> None:
    for table in ("experience", "simulators", "live_policies", "feeds"):
        op.drop_table(table)
