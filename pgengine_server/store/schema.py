"""Making the schema, and refusing one that this release does not know."""

import fcntl
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from pgengine_server.settings import Settings, StartupError
from pgengine_server.store.database import Database
from pgengine_server.store.errors import Unavailable

_MIGRATIONS = Path(__file__).parent.with_name("migrations")
# A migration's file name starts with its revision, so that a start-up need not import Alembic.
_REVISIONS = sorted(path.name[:4] for path in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
NEWEST = _REVISIONS[-1]
_ADVISORY_LOCK = int.from_bytes(b"pgengine")


def connect(settings: Settings) -> Database:
    """The database, if its schema is this release's; else StartupError."""
    db = _opened(settings)
    with starting(db), db.read() as connection:
        if _revision(connection) != NEWEST:
            raise StartupError("the database's schema is missing or out of date: run `pgengine migrate`")
    return db


def migrate(settings: Settings, revision: str = NEWEST) -> None:
    """Move the schema up or down ("base" is empty) in one transaction. Any number of processes may, at once."""
    with closing(_opened(settings)) as db, starting(db), _alone(db) as connection:
        current = _revision(connection)
        if current == revision:
            return
        from alembic import command, config

        if db.is_sqlite:
            # Rebuilding a table with foreign keys on would delete its children. None of these works in a transaction.
            for pragma in ("auto_vacuum=INCREMENTAL", "journal_mode=WAL", "foreign_keys=OFF"):
                connection.exec_driver_sql(f"PRAGMA {pragma}")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if db.is_sqlite else "BEGIN")
        options = config.Config(attributes={"connection": connection})
        options.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        order = ["base", *_REVISIONS]
        (command.upgrade if order.index(revision) > order.index(current) else command.downgrade)(options, revision)
        if db.is_sqlite and connection.exec_driver_sql("PRAGMA foreign_key_check").first():
            raise StartupError("the migration would leave rows without their job, so it was undone")
        connection.commit()


def file_of(db: Database) -> Path:
    return Path(str(db.engine.url.database))


def revision_of_file(path: Path) -> str:
    with read_only(path) as connection:
        return _revision(connection)


@contextmanager
def read_only(path: Path) -> Iterator[sa.Connection]:
    """A connection to a SQLite file that neither makes nor changes it."""
    address = f"{path.absolute().as_uri()}?mode=ro"
    engine = sa.create_engine("sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=sa.NullPool)
    try:
        with engine.connect() as connection:
            yield connection
    except sa.exc.DatabaseError as error:
        if not isinstance(error.orig, sqlite3.Error):
            raise
        raise StartupError(f"cannot use the database {path}: {error.orig}") from None


def _opened(settings: Settings) -> Database:
    db = Database(settings)
    # An ordinary connection would fold the log that a killed server left into the file, even one that it refuses.
    with suppress(FileNotFoundError):
        if db.is_sqlite and Path(f"{file_of(db)}-wal").stat().st_size:
            revision_of_file(file_of(db))
    return db


def _revision(connection: sa.Connection) -> str:
    if not sa.inspect(connection).has_table("alembic_version"):
        return "base"
    revision = str(connection.scalar(sa.text("SELECT version_num FROM alembic_version")) or "base")
    if revision not in ("base", *_REVISIONS):
        raise StartupError(
            f"the database has schema {revision!r}, which this release does not know: "
            "upgrade pgengine, or give it a database of its own"
        )
    return revision


@contextmanager
def _alone(db: Database) -> Iterator[sa.Connection]:
    """A connection that no other migration runs beside. The lock ends when the database is closed."""
    with db.read() as connection:
        if db.is_sqlite:
            # SQLite's own locks do not cover the switch to WAL.
            with Path(f"{file_of(db)}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield connection
        else:
            connection.execute(sa.select(sa.func.pg_advisory_lock(_ADVISORY_LOCK)))
            yield connection


@contextmanager
def starting(db: Database) -> Iterator[None]:
    try:
        yield
    except (Unavailable, sa.exc.DatabaseError) as error:
        cause = re.sub(r"\s+", " ", str(getattr(error.__cause__, "orig", error.__cause__)))
        raise StartupError(f"cannot use the database {db.engine.url.set(query={})}: {cause}") from None
