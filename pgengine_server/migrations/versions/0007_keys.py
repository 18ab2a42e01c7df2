"""API keys, and the server's own secret."""

import sqlalchemy as sa
from alembic import op

from pgengine_server.migrations.columns import SERIAL, TIME, optional, required

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "api_keys",
        *required(number=SERIAL, id=sa.Text, name=sa.Text, digest=sa.Text, scopes=sa.JSON, created_at=TIME),
        *optional(rate=sa.Float, revoked_at=TIME),
        sa.PrimaryKeyConstraint("number", name="pk_api_keys"),
        sa.UniqueConstraint("id", name="uq_api_keys_id"),
        sqlite_autoincrement=True,
    )
    op.create_table("seals", *required(name=sa.Text, secret=sa.Text), sa.PrimaryKeyConstraint("name", name="pk_seals"))


def downgrade() -> None:
    for table in ("seals", "api_keys"):
        op.drop_table(table)
