"""Choosing and pruning a Prefect server's SQLite file. It has only Prefect's history, so no result depends on it."""

import contextlib
import importlib.metadata
import json
import re
import sqlite3
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from flows.console import print_stderr
from flows.service.schema_snapshot import create_database, read_snapshot_revision
from fsl.core.local_storage import get_private_directory, is_on_network_file_system
from fsl.files.hashing import compute_digest

MIGRATIONS_DIRECTORY = "prefect/server/database/_migrations/versions/sqlite"
# The parameter of each statement is a JSON array of flow run ids.
IS_STALE = "flow_run_id IN (SELECT value FROM json_each(?))"
STALE_TASK_RUNS = f"FROM task_run WHERE {IS_STALE}"
STALE_EVENT_IDS = (
    "SELECT event_id FROM event_resources WHERE resource_id IN (SELECT 'prefect.flow-run.' || value FROM json_each(?))"
)
DELETE_STATEMENTS = (
    f"DELETE FROM events WHERE id IN ({STALE_EVENT_IDS})",
    f"DELETE FROM event_resources WHERE event_id IN ({STALE_EVENT_IDS})",
    f"DELETE FROM log WHERE {IS_STALE}",
    f"DELETE FROM artifact WHERE type = 'progress' AND {IS_STALE}",
    f"DELETE {STALE_TASK_RUNS}",
)


def format_database_url(path: Path) -> str:
    """Return SQLAlchemy's URL for `path`. Prefect's default does not quote `?` or `%`."""
    return f"sqlite+aiosqlite:///{quote(str(path))}"


def prepare_database(prefect_home: Path) -> Path:
    """Return the path of a database that the installed Prefect can open or create. No file is deleted."""
    path, fallback_path = _get_database_paths(prefect_home)
    path.parent.mkdir(parents=True, exist_ok=True)
    if _read_revisions_with_recovery(path) - _list_known_revisions():
        newer_path, path = path, fallback_path
        if not path.exists():
            print_stderr(f"{newer_path} is from a newer Prefect, so Prefect's history now goes to {path.name}.")
        _read_revisions_with_recovery(path)
    return path


def initialize_database(path: Path) -> None:
    """Create `path` from the schema snapshot, unless it exists or the installed Prefect is older than the snapshot."""
    if not path.exists() and read_snapshot_revision() in _list_known_revisions():
        create_database(path)


def delete_task_history(prefect_home: Path, flow_run_ids: Collection[str], *, dry_run: bool = False) -> int:
    """Delete the task runs, logs and events of `flow_run_ids`, and return the number of task runs.

    Each flow run itself is kept, with its final state and its table of results. A server may be using the database.
    """
    task_run_count = 0
    parameters = [json.dumps(list(flow_run_ids))]
    for path in filter(Path.exists, _get_database_paths(prefect_home)):
        try:
            with contextlib.closing(sqlite3.connect(path, timeout=60, autocommit=True)) as connection:
                revisions = {revision for (revision,) in connection.execute("SELECT version_num FROM alembic_version")}
                if revisions <= _list_known_revisions():
                    task_run_count += connection.execute(f"SELECT COUNT(*) {STALE_TASK_RUNS}", parameters).fetchone()[0]
                    if not dry_run:
                        _execute_deletions(connection, parameters)
        except sqlite3.DatabaseError as error:
            print_stderr(f"{path} was not pruned: {error}.")
    return task_run_count


def _execute_deletions(connection: sqlite3.Connection, parameters: list[str]) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    if sum(connection.execute(statement, parameters).rowcount for statement in DELETE_STATEMENTS):
        # Deleting rows does not shrink the file.
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _get_database_paths(prefect_home: Path) -> tuple[Path, Path]:
    """Return the database's usual path, and the path that is used if that file is from a newer Prefect."""
    directory = prefect_home
    if is_on_network_file_system(prefect_home):
        # Prefect always enables write-ahead logging, whose shared memory does not work over a network.
        directory = get_private_directory() / f"prefect-{compute_digest(str(prefect_home.resolve()))}"
    return directory / "prefect.db", directory / f"prefect-{importlib.metadata.version('prefect')}.db"


def _read_revisions_with_recovery(path: Path) -> set[str]:
    """Return the database's schema revisions. A damaged database is renamed, and then has none."""
    if not path.exists():
        return set()
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as connection:
            if connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                table_names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
                if not table_names:
                    return set()
                if "alembic_version" in table_names:
                    return {revision for (revision,) in connection.execute("SELECT version_num FROM alembic_version")}
    except sqlite3.OperationalError:
        # A locked or unreadable file is not damaged. The server reports the cause if it persists.
        return set()
    except sqlite3.DatabaseError:
        pass
    backup_path = path.with_name(f"{path.stem}-damaged-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.db")
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{backup_path}{suffix}")
    print_stderr(f"Prefect's database is damaged, so it was renamed to {backup_path}. Results are not affected.")
    return set()


def _list_known_revisions() -> set[str]:
    # Querying Alembic would import Prefect, which takes seconds and must follow the change of its settings.
    directory = Path(str(importlib.metadata.distribution("prefect").locate_file(MIGRATIONS_DIRECTORY)))
    pattern = re.compile(rb"""^revision\b[^=\n]*= *["'](\w+)""", re.MULTILINE)
    return {match.decode() for file in directory.glob("*.py") for match in pattern.findall(file.read_bytes())}
