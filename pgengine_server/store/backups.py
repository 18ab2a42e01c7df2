"""Copying a SQLite database: to a file while it is in use, and from a file into an empty database of either kind."""

import fcntl
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic import SecretStr

from pgengine_server.settings import Settings, StartupError
from pgengine_server.store import schema
from pgengine_server.store.database import Database
from pgengine_server.store.tables import metadata
from pgengine_server.store.tables.watching import changes

_BATCH_ROWS, _BATCH_BYTES = 2000, 4 * 2**20


def back_up(settings: Settings, target: Path) -> None:
    """The database as it is at one moment, whatever its schema. Writers are not held up."""
    with closing(Database(settings)) as db:
        if not db.is_sqlite:
            raise StartupError("this copies a SQLite database; back up PostgreSQL with pg_dump")
        source = schema.file_of(db)
    if target.exists():
        raise StartupError(f"{target} exists already")
    with _failing(f"cannot back up {source} to {target}"), tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        _copy_file(source, whole := Path(scratch, "backup"))
        whole.rename(target)


def restore(settings: Settings, source: Path) -> None:
    """Fills the empty database with all of `source` or none of it, and upgrades that. `source` is only read."""
    with closing(Database(settings)) as db, schema.starting(db), _failing(f"cannot restore {source}"):
        _refuse_if_served(source)
        revision = schema.revision_of_file(source)
        if revision == "base":
            raise StartupError(f"{source} is not a pgengine database")
        with db.read() as connection:
            _refuse_unless_empty(connection)
        if db.is_sqlite:
            _refuse_if_served(schema.file_of(db))
            _copy_file(source, schema.file_of(db))
        schema.migrate(settings)
        if db.is_sqlite:
            return
        with _upgraded(source, revision) as current, schema.read_only(current) as rows, db.write() as connection:
            connection.exec_driver_sql(f"LOCK TABLE {', '.join(metadata.tables)} IN EXCLUSIVE MODE")
            _refuse_unless_empty(connection)
            _copy_rows(rows, connection)


def _copy_file(source: Path, target: Path) -> None:
    with schema.read_only(source) as connection:
        target.touch(0o600)  # it holds webhooks' secrets
        with closing(sqlite3.connect(target)) as copy:
            driver: Any = connection.connection.driver_connection
            driver.backup(copy)


def _copy_rows(source: sa.Connection, target: sa.Connection) -> None:
    source.exec_driver_sql("BEGIN")  # one moment for all tables
    for table in metadata.sorted_tables:
        if table is not changes:  # its revisions mean something in one database only
            for rows in _batches(source.execute(table.select()).mappings()):
                target.execute(table.insert(), rows)
    last_used = sa.text("SELECT setval(pg_get_serial_sequence(:name, 'number'), :seq)")
    for sequence in source.exec_driver_sql("SELECT name, seq FROM sqlite_sequence WHERE seq > 0").mappings():
        target.execute(last_used, dict(sequence))
    target.exec_driver_sql(f"ANALYZE {', '.join(metadata.tables)}")


def _batches(rows: sa.MappingResult) -> Iterator[list[dict[str, Any]]]:
    batch, size = [], 0
    for row in rows:
        batch.append(dict(row))
        size += sum(len(value) for value in row.values() if isinstance(value, bytes))
        if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@contextmanager
def _upgraded(source: Path, revision: str) -> Iterator[Path]:
    if revision == schema.NEWEST:
        yield source
        return
    with tempfile.TemporaryDirectory() as scratch:
        _copy_file(source, copy := Path(scratch, "upgraded"))
        schema.migrate(Settings(database_url=SecretStr(f"sqlite:///{copy}")))
        yield copy


def _refuse_unless_empty(connection: sa.Connection) -> None:
    for name in sa.inspect(connection).get_table_names():
        if name != "alembic_version" and connection.scalar(sa.select(1).select_from(sa.table(name)).limit(1)):
            raise StartupError(f"the database to restore into is not empty: its table {name} has rows")


def _refuse_if_served(database: Path) -> None:
    """What a running server writes after the copy began would be left behind."""
    lock = database.with_name("serve.lock")
    if database.name == "pgengine.db" and lock.exists():
        with lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StartupError(f"`pgengine serve` is using {database.parent}: stop it first") from None


@contextmanager
def _failing(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise StartupError(f"{what}: {getattr(error, 'strerror', error)}") from None
