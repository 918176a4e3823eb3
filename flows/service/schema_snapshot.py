"""A snapshot of Prefect's empty SQLite database. Loading it takes milliseconds, and running the migrations seconds.

Prefect applies any later migrations to it. To regenerate it: `python -m flows.service.schema_snapshot`.
"""

import contextlib
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from fsl.files.atomic import make_temporary_path

SNAPSHOT_PATH = Path(__file__).with_name("prefect_schema.sql")
MIGRATION_SCRIPT = """
import anyio, sys
from prefect.server.database.alembic_commands import alembic_upgrade
anyio.run(anyio.to_thread.run_sync, alembic_upgrade, sys.argv[1])
"""


def read_snapshot_revision() -> str:
    """Return the id of the last migration that the snapshot includes."""
    (revision,) = re.findall(r"""INSERT INTO "alembic_version" VALUES\('(\w+)'\)""", SNAPSHOT_PATH.read_text())
    return str(revision)


def create_database(path: Path) -> None:
    """Create the database `path` from the snapshot, atomically."""
    temporary_path = make_temporary_path(path)
    with contextlib.closing(sqlite3.connect(temporary_path)) as connection:
        connection.executescript(SNAPSHOT_PATH.read_text())
    temporary_path.rename(path)


def dump_migrated_database(revision: str = "head") -> str:
    """Return the SQL that recreates a new database after the installed Prefect's migrations up to `revision`."""
    with tempfile.TemporaryDirectory() as directory:
        environment = {"PREFECT_HOME": directory, "DO_NOT_TRACK": "1"}
        subprocess.run([sys.executable, "-c", MIGRATION_SCRIPT, revision], env=environment, check=True)
        with contextlib.closing(sqlite3.connect(Path(directory, "prefect.db"))) as connection:
            return "".join(f"{statement}\n" for statement in connection.iterdump())


if __name__ == "__main__":
    header = "-- Generated from Prefect's migrations (Apache-2.0) by `python -m flows.service.schema_snapshot`.\n"
    SNAPSHOT_PATH.write_text(header + dump_migrated_database())
