"""API keys, and the server's own secret. No key is deleted, or revoking the last would open the server."""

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

seals = sa.Table(
    "seals", metadata, sa.Column("name", Text, primary_key=True), sa.Column("secret", Text, nullable=False)
)
