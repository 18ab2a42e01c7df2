"""Deployments, their history, and their logged decisions with the rewards."""

import sqlalchemy as sa

from pgengine_server.store.tables.columns import JSON, Instant, Text, metadata, serial

OPENS_AN_EPISODE = sa.text("episode IS NOT NULL AND began = time")


def _of_deployment() -> sa.Column[int]:
    owner = sa.ForeignKey("deployments.number", ondelete="CASCADE")
    return sa.Column("deployment", sa.BigInteger, owner, primary_key=True)


deployments = sa.Table(
    "deployments",
    metadata,
    serial(),
    sa.Column("name", Text, nullable=False, unique=True),
    sa.Column("log_id", Text, nullable=False),  # unlike the name, never used again, here or on another server
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("policy_id", Text, nullable=False),
    sa.Column("trial", JSON),
    sa.Column("previous", JSON, nullable=False),
    sa.Column("keep_previous", sa.Integer, nullable=False),
    sa.Column("logging", JSON),
    sa.Column("observation_space", JSON),
    sa.Column("action_space", JSON),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("updated_at", Instant, nullable=False),
    sqlite_autoincrement=True,
)

history = sa.Table(
    "deployment_history",
    metadata,
    _of_deployment(),
    sa.Column("version", sa.BigInteger, primary_key=True),
    sa.Column("change", Text, nullable=False),
    sa.Column("policy_id", Text, nullable=False),
    sa.Column("trial", JSON),
    sa.Column("logging", JSON),
    sa.Column("note", Text),
    sa.Column("created_at", Instant, nullable=False),
)

# Times in the next two are Unix seconds on the database's clock, which are much quicker to read in bulk.
decisions = sa.Table(
    "decisions",
    metadata,
    _of_deployment(),
    sa.Column("id", sa.LargeBinary, primary_key=True),  # starts with the time, so one index serves ids and ranges
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("episode", sa.Text),
    sa.Column("began", sa.Double, nullable=False),  # these two are the same for a whole episode
    sa.Column("deadline", sa.Double, nullable=False),
    sa.Column("default_reward", sa.Double, nullable=False),
    sa.Column("policy_id", sa.Text, nullable=False),
    sa.Column("spaces", sa.BigInteger, nullable=False),  # a hash of those that the record is in
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Index(None, "episode", "began", sqlite_where=OPENS_AN_EPISODE, postgresql_where=OPENS_AN_EPISODE),
    sqlite_with_rowid=False,
)

rewards = sa.Table(
    "rewards",
    metadata,
    sa.Column("deployment", sa.BigInteger, primary_key=True),
    sa.Column("decision", sa.LargeBinary, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("reward", sa.Double, nullable=False),
    sa.Column("late", sa.Boolean, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.ForeignKeyConstraint(["deployment", "decision"], [decisions.c.deployment, decisions.c.id], ondelete="CASCADE"),
    sqlite_with_rowid=False,
)
