"""What jobs report: curves and events."""

import sqlalchemy as sa

from pgengine_server.store.tables.columns import JSON, Instant, Text, metadata, of_job

REPEATS_THE_CURVES = sa.text("type = 'metrics'")

points = sa.Table(
    "points",
    metadata,
    of_job(primary_key=True),
    sa.Column("name", Text, primary_key=True),
    sa.Column("step", sa.BigInteger, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),  # Unix time
    sa.Column("value", sa.Double),
    sqlite_with_rowid=False,
)

# Coarser copies of long curves; see `levels`.
peaks = sa.Table(
    "peaks",
    metadata,
    of_job(primary_key=True),
    sa.Column("name", Text, primary_key=True),
    sa.Column("level", sa.Integer, primary_key=True),
    sa.Column("step", sa.BigInteger, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("value", sa.Double),
    sqlite_with_rowid=False,
)

curves = sa.Table(
    "curves",
    metadata,
    of_job(primary_key=True),
    sa.Column("name", Text, primary_key=True),
    sa.Column("points", sa.BigInteger, nullable=False),
    sa.Column("outline", JSON, nullable=False),  # [step, value] of a few points, ending with the last
)

# When each job last changed; see `changes`. A deleted job's row stays for a while.
changes = sa.Table(
    "changes",
    metadata,
    sa.Column("job_id", Text, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False, index=True),
    sa.Column("deleted", sa.Boolean, nullable=False),
    sa.Index(None, "deleted", "revision"),
)

events = sa.Table(
    "events",
    metadata,
    of_job(primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("type", Text, nullable=False),
    sa.Column("data", JSON, nullable=False),
    sa.Column("time", Instant, nullable=False),
    sa.Index(None, "time", sqlite_where=REPEATS_THE_CURVES, postgresql_where=REPEATS_THE_CURVES),
)
