"""API keys. A row is never deleted, so that revoking the last key does not open the server."""

import sqlalchemy as sa

from pgengine_server.store.tables.columns import JSON, Instant, Text, metadata, serial

api_keys = sa.Table(
    "api_keys",
    metadata,
    serial(),
    sa.Column("id", Text, nullable=False, unique=True),
    sa.Column("name", Text, nullable=False),
    sa.Column("digest", Text, nullable=False),
    sa.Column("scopes", JSON, nullable=False),
    sa.Column("rate", sa.Float),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("revoked_at", Instant),
    sqlite_autoincrement=True,
)
