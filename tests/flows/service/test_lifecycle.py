"""Starting and stopping `run` and `serve`, with signals and in restricted environments."""

import datetime
import os
import signal
import sqlite3
import subprocess
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from dashboard.history import list_unfinished_runs
from fsl.store.attempts import list_attempts
from tests.file_server import FileServer
from tests.flows.service.ports import assert_port_serves_no_data
from tests.flows.service.serve_process import start_serve
from tests.helpers import (
    EXECUTABLE_PATH,
    assert_processes_exit,
    format_set_options,
    list_listening_addresses,
    make_tiny_overrides,
    run_command,
    wait_until,
)

pytestmark = pytest.mark.slow
# Runs its arguments with SIGINT ignored, as `&` does in a shell script.
IGNORE_SIGINT_PREFIX = ("sh", "-c", 'trap "" INT; exec "$@"', "sh")


def read_flow_run_states(home):
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as connection:
        return dict(connection.execute("SELECT name, state_type FROM flow_run"))


def wait_for_flow_stage(home):
    wait_until(lambda: any({"flow_run", "stage"} <= attempt.details.keys() for attempt in list_attempts(home)), 180)


@pytest.fixture(scope="module")
def restricted_run(sounds, tmp_path_factory):
    """A run with URL syntax in its home's name, a damaged database, a read-only HOME and unusable proxies."""
    directory = tmp_path_factory.mktemp("restricted")
    home = directory / "parent" / "what? 100%25"
    (home / "prefect").mkdir(parents=True)
    (home / "prefect" / "prefect.db").write_text("not a database" * 100)
    # No directory can be created below a regular file, even by root.
    (directory / "file").touch()
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"HOME": str(directory / "file"), "XDG_CACHE_HOME": "", "TMPDIR": str(directory)}
    with FileServer() as file_server:
        # The file server is not a proxy, so a request that was routed through it would fail.
        env["ALL_PROXY"] = file_server.url.replace("http", "socks")
        env["https_proxy"] = file_server.url.replace("http", "socks4")
        run = run_command(home, make_tiny_overrides(sounds), "--dataset-only", "--workers", 1, env=env)
    return SimpleNamespace(home=home, record=run.record)


@pytest.fixture(scope="module")
def interrupted_service(sounds, tmp_path_factory):
    """A background `serve` that received SIGINT during a flow run."""
    home = tmp_path_factory.mktemp("interrupted")
    with start_serve(home, program=(*IGNORE_SIGINT_PREFIX, EXECUTABLE_PATH)) as service:
        overrides = make_tiny_overrides(sounds, "evaluation.episodes=1000")
        service.create_flow_run("benchmark", "interrupted", experiment="folder", overrides=overrides)
        wait_for_flow_stage(home)
        processes = service.list_processes()
        assert (home / "serve.json").exists()
        service.process.send_signal(signal.SIGINT)
        exit_code = service.process.wait(90)
    return SimpleNamespace(home=home, processes=processes, exit_code=exit_code)


def test_flow_completes_in_restricted_environment(restricted_run):
    assert restricted_run.record["flow_run"]
    assert list(read_flow_run_states(restricted_run.home).values()) == ["COMPLETED"]


def test_url_syntax_in_home_creates_no_sibling_file(restricted_run):
    assert list(restricted_run.home.parent.iterdir()) == [restricted_run.home]


def test_sighup_marks_flow_run_crashed(sounds, tmp_path):
    options = format_set_options(make_tiny_overrides(sounds))
    command = [EXECUTABLE_PATH, "run", "folder", "--home", tmp_path, "--workers", "1", *options]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            wait_for_flow_stage(tmp_path)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            os.killpg(process.pid, signal.SIGHUP)
    assert_processes_exit(children)
    assert list(read_flow_run_states(tmp_path).values()) == ["CRASHED"]


def test_run_ports_serve_no_data(sounds, tmp_path):
    options = format_set_options(make_tiny_overrides(sounds, "evaluation.episodes=1000"))
    with subprocess.Popen(
        [EXECUTABLE_PATH, "run", "folder", "--home", tmp_path, "--workers", "1", *options]
    ) as process:
        try:
            wait_for_flow_stage(tmp_path)
            parent = psutil.Process(process.pid)
            addresses = list_listening_addresses([parent, *parent.children(recursive=True)])
            assert len(addresses) == 6
            for address in addresses:
                assert_port_serves_no_data(address.port)
            assert process.poll() is None
        finally:
            process.terminate()


def test_interrupted_serve_exits_with_code_zero(interrupted_service):
    assert interrupted_service.exit_code == 0


def test_interrupted_serve_terminates_subprocesses(interrupted_service):
    assert len(interrupted_service.processes) > 4
    assert_processes_exit(interrupted_service.processes)


def test_interrupted_serve_marks_flow_run_crashed(interrupted_service):
    assert read_flow_run_states(interrupted_service.home) == {"interrupted": "CRASHED"}


def test_interrupted_serve_removes_service_file(interrupted_service):
    assert not (interrupted_service.home / "serve.json").exists()


def test_serve_without_nightly_deletes_overdue_nightly_run(tmp_path):
    now = datetime.datetime.now(datetime.UTC)
    # The daily schedule must not become due during the test.
    schedule_options = ["--at", f"{now + datetime.timedelta(hours=12):%H:%M}", "--timezone", "UTC"]
    with start_serve(tmp_path, "--nightly", "demo", *schedule_options) as service:
        service.call_api(f"/deployments/{service.get_deployment('nightly')['id']}/schedule")
        service.create_flow_run("nightly", "manual", scheduled_time=now + datetime.timedelta(days=1))
    overdue_time = f"{now - datetime.timedelta(hours=1):%Y-%m-%d %H:%M:%S.%f}"
    with closing(sqlite3.connect(tmp_path / "prefect" / "prefect.db")) as connection, connection:
        statement = (
            "UPDATE flow_run SET expected_start_time = :time, next_scheduled_start_time = :time WHERE auto_scheduled"
        )
        assert connection.execute(statement, {"time": overdue_time}).rowcount
    with start_serve(tmp_path):
        assert read_flow_run_states(tmp_path) == {"manual": "SCHEDULED"}


def test_interrupted_serve_lists_run_as_interrupted(interrupted_service):
    (status,) = list_unfinished_runs(interrupted_service.home).Status
    assert status.startswith("interrupted at ")
