"""Connections, transactions and the clock: all that differs between SQLite and PostgreSQL."""

import math
import sqlite3
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from pgengine_server.settings import Settings, StartupError
from pgengine_server.store.errors import Unavailable
from pgengine_server.store.tables.columns import Instant

T = TypeVar("T")
# Some builds overwrite all that is deleted, which for a large state blocks every writer for seconds.
_PRAGMAS = ("busy_timeout=30000", "foreign_keys=ON", "secure_delete=FAST", f"journal_size_limit={16 * 2**20}")
_POSTGRES_OPTIONS = {
    "connect_timeout": 5,
    "fallback_application_name": "pgengine",
    # A machine that has vanished is given up on in half a minute, where the system would take over ten.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
}
_END_FROZEN = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database()"
    " AND usename = current_user AND application_name = current_setting('application_name')"
    " AND state = 'active' AND wait_event = 'ClientRead'"
    " AND query_start < clock_timestamp() - make_interval(secs => :seconds)"
)


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._slow_seconds, self._frozen_seconds = settings.lease_seconds / 2, max(settings.lease_seconds, 5)
        self._troubled_at = -math.inf
        # A worker frozen inside a transaction would hold its job's row lock, and so the job, for ever.
        frozen = f"SET idle_in_transaction_session_timeout={round(self._frozen_seconds * 1000)}"
        set_up = [f"PRAGMA {pragma}" for pragma in _PRAGMAS] if self.is_sqlite else [frozen]
        self.engine = sa.create_engine(
            url,
            isolation_level="AUTOCOMMIT",  # `write` opens its own transactions; a read is one statement
            connect_args={} if self.is_sqlite else _POSTGRES_OPTIONS,
            pool_pre_ping=not self.is_sqlite,
            hide_parameters=True,
        )
        # Many rows then go to PostgreSQL as one statement. SQLite is quicker at running a short one many times.
        self.engine.dialect.use_insertmanyvalues_wo_returning = not self.is_sqlite
        self._built: dict[Hashable, Any] = {}

        @sa.event.listens_for(self.engine, "connect")
        def _set_up(connection: Any, _: object) -> None:
            for statement in set_up:
                connection.execute(statement)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        began, failed = time.monotonic(), False
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            if not (isinstance(error, sa.exc.OperationalError) or error.connection_invalidated):
                raise
            failed = True
            raise Unavailable(_cause(error.orig)) from error
        except sa.exc.TimeoutError as error:
            raise Unavailable("the database is overloaded") from error
        finally:
            if failed or time.monotonic() - began > self._slow_seconds:
                self._troubled_at = time.monotonic()

    @property
    def steady_seconds(self) -> float:
        """How long it is since the database last failed this process, or kept it waiting for half a lease."""
        return time.monotonic() - self._troubled_at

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
        """The database's clock when the statement runs, which for SQLite is this machine's."""
        offset = timedelta(seconds=plus_seconds)
        if self.is_sqlite:
            return sa.bindparam("now", type_=Instant, unique=True, callable_=lambda: datetime.now(UTC) + offset)
        return sa.func.clock_timestamp(type_=sa.DateTime(timezone=True)) + offset

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An insert that offers ON CONFLICT."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def upsert(self, table: sa.Table, *replaced: str) -> sqlite.Insert | postgresql.Insert:
        """An insert that, where its primary key is taken, replaces these columns of that row."""
        insert = self.insert(table)
        new = {name: insert.excluded[name] for name in replaced}
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=new)

    def statement(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """`build(db, *arguments)`, made only once: building a statement takes several times as long as running it."""
        if (key := (build, arguments)) not in self._built:
            self._built[key] = build(self, *arguments)
        built: T = self._built[key]
        return built

    def end_frozen_sessions(self) -> None:
        """Those of ours that stopped halfway through sending a statement, which PostgreSQL does not count as idle."""
        if not self.is_sqlite:
            with self.read() as connection:
                connection.execute(_END_FROZEN, {"seconds": self._frozen_seconds})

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


def _cause(error: BaseException | None) -> str:
    """In words that hold nothing of the URL."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL or getattr(error, "sqlstate", None) == "53100":
        return "the database's disk is full"
    if code == sqlite3.SQLITE_IOERR:
        return "the database's disk is full or failing"
    return "the database is locked by another process" if code == sqlite3.SQLITE_BUSY else "the database is unavailable"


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
