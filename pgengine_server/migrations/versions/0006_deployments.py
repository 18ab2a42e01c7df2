"""Deployments, their history and their logged decisions."""

import sqlalchemy as sa
from alembic import op

from pgengine_server.migrations.columns import SERIAL, TIME, optional, required

revision = "0006"
down_revision = "0005"


def _of_deployment(table: str) -> sa.ForeignKeyConstraint:
    name = f"fk_{table}_deployment"
    return sa.ForeignKeyConstraint(["deployment"], ["deployments.number"], name=name, ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "deployments",
        *required(number=SERIAL, name=sa.Text, log_id=sa.Text, version=sa.BigInteger, policy_id=sa.Text),
        *required(previous=sa.JSON, keep_previous=sa.Integer, created_at=TIME, updated_at=TIME),
        *optional(trial=sa.JSON, logging=sa.JSON, observation_space=sa.JSON, action_space=sa.JSON),
        sa.PrimaryKeyConstraint("number", name="pk_deployments"),
        sa.UniqueConstraint("name", name="uq_deployments_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deployment_history",
        *required(deployment=sa.BigInteger, version=sa.BigInteger, change=sa.Text, policy_id=sa.Text, created_at=TIME),
        *optional(trial=sa.JSON, logging=sa.JSON, note=sa.Text),
        sa.PrimaryKeyConstraint("deployment", "version", name="pk_deployment_history"),
        _of_deployment("deployment_history"),
    )
    op.create_table(
        "decisions",
        *required(deployment=sa.BigInteger, id=sa.LargeBinary, time=sa.Double, began=sa.Double, deadline=sa.Double),
        *optional(episode=sa.Text),
        *required(default_reward=sa.Double, policy_id=sa.Text, spaces=sa.BigInteger, record=sa.LargeBinary),
        sa.PrimaryKeyConstraint("deployment", "id", name="pk_decisions"),
        _of_deployment("decisions"),
        sqlite_with_rowid=False,
    )
    opening = sa.text("episode IS NOT NULL AND began = time")
    op.create_index(
        "ix_decisions_episode_began",
        "decisions",
        ["episode", "began"],
        sqlite_where=opening,
        postgresql_where=opening,
    )
    op.create_table(
        "rewards",
        *required(deployment=sa.BigInteger, decision=sa.LargeBinary, key=sa.Text),
        *required(reward=sa.Double, late=sa.Boolean, time=sa.Double),
        sa.PrimaryKeyConstraint("deployment", "decision", "key", name="pk_rewards"),
        sa.ForeignKeyConstraint(
            ["deployment", "decision"],
            ["decisions.deployment", "decisions.id"],
            name="fk_rewards_deployment",
            ondelete="CASCADE",
        ),
        sqlite_with_rowid=False,
    )


def downgrade() -> None:
    op.execute("DELETE FROM pins WHERE holder LIKE 'deployment %'")
    for table in ("rewards", "decisions", "deployment_history", "deployments"):
        op.drop_table(table)
