"""What all tables are made of."""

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


JSON = sa.JSON(none_as_null=True)

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def serial() -> sa.Column[int]:
    """A rising primary key. With `sqlite_autoincrement` on its table, a deleted row's is never used again."""
    return sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def of_job(nullable: bool = False, **options: Any) -> sa.Column[int]:
    """Ties a row to its job, with which it is deleted."""
    owner = sa.ForeignKey("jobs.number", ondelete="CASCADE")
    return sa.Column("job", sa.BigInteger, owner, nullable=nullable, **options)
