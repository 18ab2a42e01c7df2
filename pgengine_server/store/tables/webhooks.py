"""Webhooks and their deliveries."""

import sqlalchemy as sa

from pgengine_server.store.tables.columns import JSON, Instant, Text, metadata, serial

webhooks = sa.Table(
    "webhooks",
    metadata,
    serial(),
    sa.Column("id", Text, nullable=False, unique=True),
    sa.Column("name", Text),
    sa.Column("url", Text, nullable=False),
    sa.Column("events", JSON, nullable=False),
    sa.Column("secret", Text, nullable=False),
    sa.Column("created_at", Instant, nullable=False),
    sqlite_autoincrement=True,
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    serial(),
    sa.Column("id", Text, nullable=False),
    sa.Column("webhook", Text, sa.ForeignKey("webhooks.id", ondelete="CASCADE"), nullable=False),
    sa.Column("payload", JSON, nullable=False),
    sa.Column("status", Text, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("error", Text),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("last_attempt_at", Instant),
    sa.Column("next_attempt_at", Instant, index=True),  # null once it is delivered or has failed
    sa.Index(None, "webhook", "number"),
    sqlite_autoincrement=True,
)
