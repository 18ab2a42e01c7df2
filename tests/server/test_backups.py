"""Backups, and the move from SQLite to PostgreSQL. tests/released resumes real jobs from both."""

import itertools
import shutil
import subprocess
import threading
import tracemalloc

import pytest
from typer.testing import CliRunner

from pgengine_server import store
from pgengine_server.cli import app
from pgengine_server.serve import sole_server
from pgengine_server.settings import StartupError
from pgengine_server.store import backups, datasets, job_lists, jobs, schema, tables
from tests.server.harness import deployment, wait_for
from tests.server.stored import SPEC, claim, files, progress, started


def run(site, *arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), env=site.settings.as_environment())


def contents(db):
    with db.read() as connection:
        return {
            name: sorted(map(repr, connection.execute(table.select())))
            for name, table in tables.metadata.tables.items()
            if name != "changes"
        }


def filled(site):
    """A paused job; and the newest job and dataset are deleted, so only the sequences know their numbers."""
    paused = started(site.db).release(progress(50, state=b"\0state", policy=b"policy"), then="pause")
    jobs.delete(site.db, jobs.create(site.db, SPEC, name="Zoë").id)
    datasets.delete(site.db, datasets.create(site.db, b"rows", {}, None).id)
    return paused


def goes_on(site, paused):
    jobs.resume(site.db, paused.id)
    assert files(claim(site.db)) == {"state": b"\0state"}
    assert (jobs.create(site.db, SPEC).number, datasets.create(site.db, b"rows", {}, None).number) == (3, 2)


@pytest.fixture
def source(tmp_path_factory):
    with deployment("embedded", tmp_path_factory.mktemp("source")) as made:
        yield made


def test_a_backup_restores_into_either_database_once(source, database, tmp_path):
    paused, file = filled(source), tmp_path / "back up?.db"
    assert run(source, "backup", file).exit_code == 0
    assert file.stat().st_mode & 0o777 == 0o600
    saved = file.read_bytes()
    assert "exists already" in run(source, "backup", file).stderr
    assert run(database, "restore", file).exit_code == 0
    assert contents(database.db) == contents(source.db)
    goes_on(database, paused)
    before = contents(database.db)
    assert "is not empty" in run(database, "restore", file).stderr
    assert (contents(database.db), file.read_bytes()) == (before, saved)
    if database.db.is_sqlite:
        with database.db.read() as connection:
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_backup_is_one_moment_of_a_database_in_use(source, embedded, tmp_path):
    db, made, stop = source.db, [], threading.Event()
    datasets.create(db, bytes(2**23), {}, None)

    def write():
        while not stop.is_set():
            made.append(jobs.create(db, SPEC).id)

    (writer := threading.Thread(target=write)).start()
    acknowledged = wait_for(made.copy)
    backups.back_up(source.settings, tmp_path / "backup")
    stop.set()
    writer.join()
    backups.restore(embedded.settings, tmp_path / "backup")
    found = [job.id for job in job_lists.page(embedded.db, limit=len(made)).data][::-1]
    assert found == made[: max(len(found), len(acknowledged))]
    assert len(contents(embedded.db)["events"]) == len(found)


def test_an_older_schema_is_backed_up_as_it_is_and_upgraded_by_a_restore(source, database, tmp_path):
    paused = filled(source)
    store.migrate(source.settings, "0005")
    backups.back_up(source.settings, tmp_path / "old")
    backups.restore(database.settings, tmp_path / "old")
    store.connect(database.settings).close()
    goes_on(database, paused)
    assert schema.revision_of_file(tmp_path / "old") == "0005"


def test_the_move_takes_little_memory_and_is_all_or_nothing(source, tmp_path):
    datasets.create(source.db, bytes(2**26), {}, None)
    job, file = jobs.create(source.db, SPEC), schema.file_of(source.db)
    with deployment("postgres", tmp_path) as target:
        empty, steps = contents(target.db), tables.core.jobs.update().filter_by(id=job.id)
        with source.db.write() as connection:
            connection.execute(steps.values(crashes=2**40))  # too large for PostgreSQL's column
        with pytest.raises(StartupError, match="out of range"):
            backups.restore(target.settings, file)
        assert contents(target.db) == empty
        with source.db.write() as connection:
            connection.execute(steps.values(crashes=0))
        tracemalloc.start()
        backups.restore(target.settings, file)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**25
        assert jobs.get(target.db, job.id) == job
        assert "pg_dump" in run(target, "backup", tmp_path / "backup").stderr


def test_what_cannot_be_copied_is_named(source, embedded, tmp_path):
    (tmp_path / "notes").write_text("notes " * 100)
    (tmp_path / "empty").touch()
    for name, cause in {"absent": "unable to open", "notes": "not a database", "empty": "not a pgengine"}.items():
        assert cause in run(embedded, "restore", tmp_path / name).stderr
    assert "unable to open" in run(embedded, "backup", tmp_path / "backup").stderr
    file = schema.file_of(source.db)
    assert "No such file" in run(source, "backup", tmp_path / "no/folder").stderr
    with sole_server(source.settings):
        assert "stop it first" in run(embedded, "restore", file).stderr
    assert not list(tmp_path.rglob("*.db")) + list(tmp_path.glob("backup"))


@pytest.mark.parametrize(
    ("command", "killed"), [*itertools.product(["migrate", "storage", "restore"], [False, True]), ("serve", True)]
)
def test_a_newer_releases_file_is_refused_and_keeps_its_bytes(source, embedded, command, killed):
    with source.db.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    if not killed:
        source.db.close()
    folder = shutil.copytree(source.settings.data_dir, source.folder / "copy")
    before = {path: path.read_bytes() for path in folder.glob("pgengine.db*") if not path.name.endswith("-shm")}
    assert (folder / "pgengine.db-wal" in before) == killed
    where = [folder / "pgengine.db"] if command == "restore" else ["--data-dir", folder]
    if command == "serve":
        server = embedded.start(command, *where, "--port", 0)
        assert (server.wait(), "upgrade pgengine" in server.output) == (1, True)
    else:
        assert "upgrade pgengine" in run(embedded, command, *where).stderr
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.skipif(not shutil.which("pg_dump"), reason="pg_dump is not installed")
def test_pg_dump_is_a_whole_backup(tmp_path):
    with deployment("postgres", tmp_path) as old, deployment("postgres", tmp_path) as new:
        paused, (dump, urls) = filled(old), (tmp_path / "dump", [site.settings.database_url for site in (old, new)])
        subprocess.run(["pg_dump", "--format=custom", "--file", dump, urls[0].get_secret_value()], check=True)
        options = ["--single-transaction", "--no-owner", "--dbname", urls[1].get_secret_value()]
        subprocess.run(["pg_restore", *options, dump], check=True)
        assert contents(new.db) == contents(old.db)
        goes_on(new, paused)
