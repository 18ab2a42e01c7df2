import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from pgengine_server import store
from pgengine_server.settings import Settings, StartupError
from pgengine_server.store import job_lists, jobs, tables
from tests.server.harness import free_port


def test_migrations_make_the_tables_that_the_code_declares(database):
    with database.db.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        for table in tables.metadata.sorted_tables:  # Alembic does not compare primary keys
            key = sa.inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert key == [column.name for column in table.primary_key]


def test_down_and_up_again_with_rows_in_place(database):
    job = jobs.create(database.db, {"total_steps": 1})
    store.migrate(database.settings)
    assert jobs.get(database.db, job.id) == job
    store.migrate(database.settings, "base")
    assert sa.inspect(database.db.engine).get_table_names() == ["alembic_version"]
    with pytest.raises(StartupError, match="pgengine migrate"):
        store.connect(database.settings)
    store.migrate(database.settings)
    assert job_lists.page(database.db).data == []


def test_processes_may_migrate_at_once(database):
    processes = [database.start("migrate") for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    store.connect(database.settings).close()


@pytest.mark.parametrize("start", [store.connect, store.migrate])
def test_an_unknown_schema_is_refused_untouched(database, start):
    with database.db.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StartupError, match=r"'9999'.*upgrade pgengine"):
        start(database.settings)
    with database.db.read() as connection:
        assert connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == "9999"


def test_sqlite_is_set_up_for_many_processes(embedded):
    wanted = {"journal_mode": "wal", "auto_vacuum": 2, "foreign_keys": 1}
    with embedded.db.read() as connection:
        assert {name: connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in wanted} == wanted


def test_an_absent_database_is_named_without_its_password():
    with pytest.raises(StartupError, match="cannot use the database") as refusal:
        store.migrate(Settings(database_url=f"postgres://user:hunter2@127.0.0.1:{free_port()}/x"))
    assert "hunter2" not in str(refusal.value)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "pgengine.db").write_text("notes " * 100)
    with pytest.raises(StartupError, match=r"pgengine\.db: file is not a database"):
        store.migrate(Settings(data_dir=tmp_path))
