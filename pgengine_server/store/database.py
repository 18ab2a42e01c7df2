"""Connections, transactions and the clock: all that differs between SQLite and PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from pgengine_server.settings import Settings, StartupError
from pgengine_server.store.errors import Unavailable
from pgengine_server.store.tables.columns import Instant

_PRAGMAS = ("busy_timeout=30000", "foreign_keys=ON", f"journal_size_limit={16 * 2**20}")


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        # A worker frozen inside a transaction would hold its job's row lock, and so the job, for ever.
        frozen = f"SET idle_in_transaction_session_timeout={round(max(settings.lease_seconds, 5) * 1000)}"
        set_up = [f"PRAGMA {pragma}" for pragma in _PRAGMAS] if self.is_sqlite else [frozen]
        self.engine = sa.create_engine(
            url,
            isolation_level="AUTOCOMMIT",  # `write` opens its own transactions; a read is one statement
            connect_args={} if self.is_sqlite else {"connect_timeout": 5, "keepalives_idle": 10},
            pool_pre_ping=not self.is_sqlite,
            hide_parameters=True,
        )

        @sa.event.listens_for(self.engine, "connect")
        def _set_up(connection: Any, _: object) -> None:
            for statement in set_up:
                connection.execute(statement)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            if not (isinstance(error, sa.exc.OperationalError) or error.connection_invalidated):
                raise
            raise Unavailable("the database is unavailable") from error
        except sa.exc.TimeoutError as error:
            raise Unavailable("the database is overloaded") from error

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[sa.Connection]:
        """One transaction. Unless `durable`, the commit does not wait for the disk, and a power cut may undo it."""
        with self.read() as connection, connection.begin():
            if self.is_sqlite:
                connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                # A deferred transaction that reads and then writes fails at once if another has committed.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql("BEGIN" if durable else "BEGIN; SET LOCAL synchronous_commit=off")
            yield connection

    def now(self, plus_seconds: float = 0) -> sa.ColumnElement[datetime]:
        """The database's clock, which for SQLite is this machine's."""
        offset = timedelta(seconds=plus_seconds)
        if self.is_sqlite:
            return sa.literal(datetime.now(UTC) + offset, Instant)
        return sa.func.clock_timestamp(type_=sa.DateTime(timezone=True)) + offset

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An insert that offers ON CONFLICT."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def shrink(self) -> None:
        """Hand up to 4,096 free pages back to the file system. PostgreSQL vacuums by itself."""
        if self.is_sqlite:
            with self.read() as connection:
                driver: Any = connection.connection.driver_connection
                # Some free pages are worth keeping: every saved state replaces one of the same size.
                if driver.execute("PRAGMA freelist_count").fetchone()[0] > 4096:
                    driver.executescript("PRAGMA incremental_vacuum(4096)")

    def close(self) -> None:
        self.engine.dispose()


def _url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(make_data_dir(settings) / "pgengine.db"))
    refusal = StartupError(
        "PGENGINE_DATABASE_URL must look like postgresql://user:password@host/name or sqlite:///path"
    )
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
    except (sa.exc.ArgumentError, ValueError):
        raise refusal from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise refusal


def make_data_dir(settings: Settings) -> Path:
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(f"cannot make the data directory {settings.data_dir}: {error.strerror}") from None
    return settings.data_dir
