"""What jobs report: curves and events."""

import sqlalchemy as sa

from pgengine_server.store.tables.columns import JSON, Instant, Text, metadata, of_job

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

events = sa.Table(
    "events",
    metadata,
    of_job(primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("type", Text, nullable=False),
    sa.Column("data", JSON, nullable=False),
    sa.Column("time", Instant, nullable=False),
)
