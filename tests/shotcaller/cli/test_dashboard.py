import contextlib
import re
import stat
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests

from tests.helpers import EXECUTABLE_PATH

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def start_dashboard_command(home):
    command = [EXECUTABLE_PATH, "dashboard", "--home", home, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            login_url = re.search(r"http\S+", process.stdout.readline())[0]
            token_path = Path(process.stdout.readline().split()[-1])
            yield SimpleNamespace(home=home, login_url=login_url, token_path=token_path)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    with start_dashboard_command(tmp_path_factory.mktemp("home")) as dashboard:
        yield dashboard


def test_token_file_is_private(dashboard):
    assert stat.S_IMODE(dashboard.token_path.stat().st_mode) == 0o600


def test_token_file_matches_login_url(dashboard):
    assert dashboard.login_url.endswith(f"token={dashboard.token_path.read_text().strip()}")


def test_dashboard_requires_token(dashboard):
    assert requests.get(dashboard.login_url, timeout=60).status_code == 200
    assert requests.get(dashboard.login_url.partition("?")[0], timeout=60).status_code == 401


def test_dashboard_writes_nothing_to_home(dashboard):
    assert list(dashboard.home.iterdir()) == []


def test_token_file_is_deleted_on_exit(tmp_path):
    with start_dashboard_command(tmp_path) as dashboard:
        assert dashboard.token_path.exists()
    assert not dashboard.token_path.exists()
