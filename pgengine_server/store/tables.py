"""The tables. Any change here needs a migration."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa


class Instant(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite alone would drop the offset without converting."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def clean(text: str) -> str:
    """Spells out the NULs and lone surrogates that a database or a JSON encoder would refuse."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


class Text(sa.TypeDecorator[str]):
    """Text that may come from outside."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and clean(value)


_JSON = sa.JSON(none_as_null=True)

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def _job(**options: Any) -> sa.Column[int]:
    return sa.Column("job", sa.BigInteger, sa.ForeignKey("jobs.number", ondelete="CASCADE"), nullable=False, **options)


datasets = sa.Table(
    "datasets",
    metadata,
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", Text, nullable=False, unique=True),
    sa.Column("name", Text),
    sa.Column("job_id", Text),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("info", _JSON, nullable=False),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("purge_at", Instant, index=True),  # set while it is being stored, and once it is deleted
    sqlite_autoincrement=True,
)

dataset_chunks = sa.Table(
    "dataset_chunks",
    metadata,
    sa.Column("dataset", Text, sa.ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", Text, nullable=False, unique=True),
    sa.Column("kind", Text, nullable=False),
    sa.Column("name", Text),
    sa.Column("environment", Text),
    sa.Column("algorithm", Text),
    sa.Column("spec", _JSON, nullable=False),
    sa.Column("dataset", Text, sa.ForeignKey("datasets.id"), index=True),  # that it learns from
    sa.Column("idempotency_key", Text, unique=True),
    sa.Column("request_hash", Text),
    sa.Column("status", Text, nullable=False),
    sa.Column("status_reason", Text),
    sa.Column("error", _JSON),
    sa.Column("steps", sa.BigInteger, nullable=False, default=0),
    sa.Column("total_steps", sa.BigInteger, nullable=False),
    sa.Column("policy_id", Text),
    sa.Column("evaluation", _JSON),
    sa.Column("dataset_id", Text),  # that it has recorded
    sa.Column("result", _JSON),
    sa.Column("reproducible", sa.Boolean, nullable=False, default=True),
    sa.Column("backend", Text),
    sa.Column("last_event", sa.BigInteger, nullable=False, default=0),
    sa.Column("pause_requested", sa.Boolean, nullable=False, default=False),
    sa.Column("token", sa.BigInteger, nullable=False, default=0),
    sa.Column("worker_id", Text),
    sa.Column("lease_expires_at", Instant),
    sa.Column("crashes", sa.Integer, nullable=False, default=0),
    sa.Column("state_blob", Text),
    sa.Column("state_step", sa.BigInteger, nullable=False, default=0),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("queued_at", Instant, nullable=False),
    sa.Column("started_at", Instant),
    sa.Column("finished_at", Instant),
    sa.Index(None, "status", "queued_at"),
    sqlite_autoincrement=True,  # a deleted job's number is never used again
)

points = sa.Table(
    "points",
    metadata,
    _job(primary_key=True),
    sa.Column("name", Text, primary_key=True),
    sa.Column("step", sa.BigInteger, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),  # Unix time
    sa.Column("value", sa.Double),
    sqlite_with_rowid=False,
)

events = sa.Table(
    "events",
    metadata,
    _job(primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("type", Text, nullable=False),
    sa.Column("data", _JSON, nullable=False),
    sa.Column("time", Instant, nullable=False),
)

checkpoints = sa.Table(
    "checkpoints",
    metadata,
    sa.Column("id", Text, primary_key=True),  # also names the policy's blob
    _job(),
    sa.Column("step", sa.BigInteger, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("info", _JSON, nullable=False),
    sa.Column("evaluation", _JSON),
    sa.Column("greedy", _JSON),
    sa.Column("sampled", _JSON),
    sa.Column("confirmed", _JSON),
    sa.Column("rewound", sa.Boolean, nullable=False),
    sa.Column("created_at", Instant, nullable=False),
    sa.Index(None, "job", "step"),
)

chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("blob", Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    _job(index=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", Text, primary_key=True),
    sa.Column("queue", Text, nullable=False),
    sa.Column("host", Text, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("process_started", sa.Double, nullable=False),  # tells this process from a later one with its pid
    sa.Column("seen_at", Instant, nullable=False),
)

queries = sa.Table(
    "queries",
    metadata,
    sa.Column("id", Text, primary_key=True),
    sa.Column("checkpoint_id", Text, nullable=False),
    sa.Column("expires_at", Instant, nullable=False),
    sa.Column("request", sa.LargeBinary),
    sa.Column("reply", sa.LargeBinary),
)
