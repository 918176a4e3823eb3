import contextlib
import os
import sqlite3
import subprocess
import sys
from types import SimpleNamespace

import pytest
from sqlalchemy import make_url

from flows.service.database import format_database_url, initialize_database, prepare_database
from flows.service.schema_snapshot import SNAPSHOT_PATH, dump_migrated_database, read_snapshot_revision

# A migration of Prefect's SQLite schema.
KNOWN_REVISION = "80b8c25269b8"


def write_database(path, revision):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE alembic_version (version_num TEXT)")
        connection.execute("INSERT INTO alembic_version VALUES (?)", [revision])
        connection.execute("CREATE TABLE log (message TEXT)")
        connection.executemany("INSERT INTO log VALUES (?)", [["x" * 100]] * 1_000)
    return path.read_bytes()


def describe_schema(script):
    """Return the columns, foreign keys and indexes of each table. Alembic writes constraints in no fixed order."""
    queries = [
        "SELECT m.name, p.* FROM sqlite_master m, pragma_table_info(m.name) p",
        'SELECT m.name, p."table", p."from", p.on_delete FROM sqlite_master m, pragma_foreign_key_list(m.name) p',
        "SELECT sql FROM sqlite_master WHERE type != 'table'",
    ]
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(script)
        return [set(connection.execute(query)) for query in queries]


@pytest.mark.slow
def test_snapshot_equals_result_of_migrations():
    expected = describe_schema(dump_migrated_database(read_snapshot_revision()))
    assert describe_schema(SNAPSHOT_PATH.read_text()) == expected


def test_new_database_is_created_from_snapshot(tmp_path):
    initialize_database(tmp_path / "prefect.db")
    with contextlib.closing(sqlite3.connect(tmp_path / "prefect.db")) as connection:
        assert connection.execute("SELECT * FROM alembic_version").fetchall() == [(read_snapshot_revision(),)]


def test_snapshot_is_not_used_by_older_prefect(tmp_path, monkeypatch):
    monkeypatch.setattr("flows.service.database.read_snapshot_revision", lambda: "ffffffffffff")
    initialize_database(tmp_path / "prefect.db")
    assert list(tmp_path.iterdir()) == []


def test_compatible_database_is_reused(tmp_path):
    content = write_database(tmp_path / "prefect.db", KNOWN_REVISION)
    assert prepare_database(tmp_path).read_bytes() == content


def test_newer_database_is_not_modified(tmp_path, capsys):
    content = write_database(tmp_path / "prefect.db", "ffffffffffff")
    assert not prepare_database(tmp_path).exists()
    assert (tmp_path / "prefect.db").read_bytes() == content
    assert "newer Prefect" in capsys.readouterr().err


@pytest.mark.parametrize("offset", [0, 40_960])
def test_damaged_database_is_renamed(tmp_path, offset):
    content = write_database(tmp_path / "prefect.db", KNOWN_REVISION)
    damaged_content = content[:offset] + b"\xff" * 4_096 + content[offset + 4_096 :]
    (tmp_path / "prefect.db").write_bytes(damaged_content)
    assert not prepare_database(tmp_path).exists()
    assert [path.read_bytes() for path in tmp_path.glob("prefect-damaged-*.db")] == [damaged_content]


@pytest.mark.parametrize(("file_system", "is_moved"), [("nfs4", True), ("fuse.sshfs", True), ("xfs", False)])
def test_database_of_network_home_is_on_local_disk(tmp_path, monkeypatch, file_system, is_moved):
    home = tmp_path / "mount" / "home"
    mounts = [SimpleNamespace(mountpoint=str(home.parent), fstype=file_system)]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert prepare_database(home).is_relative_to(tmp_path / f"shotcaller-{os.getuid()}" if is_moved else home)


@pytest.mark.parametrize("name", ["what?", "100%25", "a#b c", "$PREFECT_HOME", "é"])
def test_database_url_preserves_path(tmp_path, name):
    path = tmp_path / name / "prefect.db"
    assert make_url(format_database_url(path)).database == str(path)


@pytest.mark.slow
def test_server_start_error_reports_cause(tmp_path):
    code = (
        "import sys, pathlib, flows.service.server as s\nwith s.connect_prefect_server(pathlib.Path(sys.argv[1])): pass"
    )
    (tmp_path / "prefect" / "prefect.db").mkdir(parents=True)
    result = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=False)
    assert "unable to open database file" in result.stderr.partition("did not start")[2]
