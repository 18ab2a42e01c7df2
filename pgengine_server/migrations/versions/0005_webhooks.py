"""Webhooks and their deliveries."""

import sqlalchemy as sa
from alembic import op

from pgengine_server.migrations.columns import SERIAL, TIME, optional, required

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "webhooks",
        *required(number=SERIAL, id=sa.Text, url=sa.Text, events=sa.JSON, secret=sa.Text, created_at=TIME),
        *optional(name=sa.Text),
        sa.PrimaryKeyConstraint("number", name="pk_webhooks"),
        sa.UniqueConstraint("id", name="uq_webhooks_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deliveries",
        *required(number=SERIAL, id=sa.Text, webhook=sa.Text, payload=sa.JSON, status=sa.Text),
        *required(attempts=sa.Integer, created_at=TIME),
        *optional(error=sa.Text, last_attempt_at=TIME, next_attempt_at=TIME),
        sa.PrimaryKeyConstraint("number", name="pk_deliveries"),
        sa.ForeignKeyConstraint(["webhook"], ["webhooks.id"], name="fk_deliveries_webhook", ondelete="CASCADE"),
        sa.Index("ix_deliveries_next_attempt_at", "next_attempt_at"),
        sa.Index("ix_deliveries_webhook_number", "webhook", "number"),
        sqlite_autoincrement=True,
    )


def downgrade() -> None:
    for table in ("deliveries", "webhooks"):
        op.drop_table(table)
