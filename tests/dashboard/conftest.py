import json
import shutil

import pytest

from fsl.runs import Run, find_run
from shotcaller.cli.dashboard import start_dashboard_server
from tests.dashboard.browser import Dashboard


@pytest.fixture(scope="session")
def dashboard(finished_run, tmp_path_factory):
    """A server for a copy of the home of `finished_run`."""
    home = shutil.copytree(finished_run.home, tmp_path_factory.mktemp("dashboard") / "home")
    with start_dashboard_server(home, 0) as (url, _):
        yield Dashboard(url, find_run(home, finished_run.id))


@pytest.fixture
def copy_run(dashboard):
    """A function that copies the dashboard's run with other record entries. The copies are deleted after the test."""
    source = dashboard.run
    directories = []

    def create_copy(run_id, **record_entries):
        # The server ignores a hidden directory, so it never sees a partial copy.
        temporary_directory = shutil.copytree(source.path, source.path.with_name(f".{run_id}"))
        (temporary_directory / "record.json").write_text(json.dumps(source.record | record_entries))
        directories.append(temporary_directory.rename(source.path.with_name(run_id)))
        return Run(directories[-1], source.home)

    yield create_copy
    for directory in directories:
        shutil.rmtree(directory)
