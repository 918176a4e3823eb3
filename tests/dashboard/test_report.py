"""`shotcaller report` never overwrites user files, and exits cleanly on SIGINT."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from dashboard.report import write_report
from fsl.errors import ShotcallerError
from fsl.runs import find_run
from tests.helpers import EXECUTABLE_PATH, TEST_DATA, run_cli, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    shutil.unpack_archive(TEST_DATA / "format-1.tar.xz", tmp_path / "home", filter="data")
    return find_run(tmp_path / "home", "latest")


@pytest.mark.parametrize("name", ["report.html", "scores.csv"])
def test_report_writes_nothing_if_user_file_conflicts(run, tmp_path, name):
    (output_directory := tmp_path / "out").mkdir()
    (output_directory / name).write_text("notes")
    with pytest.raises(ShotcallerError, match=f"(?s){name}.*--overwrite"):
        write_report(run, output_directory)
    assert {path.name: path.read_text() for path in output_directory.iterdir()} == {name: "notes"}


def test_report_overwrites_only_unmodified_output(run, tmp_path):
    write_report(run, tmp_path / "out")
    page_path = write_report(run, tmp_path / "out")
    page_path.write_text("edited")
    with pytest.raises(ShotcallerError, match="--overwrite"):
        write_report(run, tmp_path / "out")
    assert page_path.read_text() == "edited"


def test_overwrite_option_replaces_user_file(run, tmp_path):
    (page_path := tmp_path / "page.html").write_text("notes")
    assert run_cli("report", run.path, "--out", page_path, "--overwrite").returncode == 0
    assert "Shotcaller report" in page_path.read_text()


def test_sigint_stops_report_without_traceback(run, tmp_path):
    command = [EXECUTABLE_PATH, "report", run.path, "--out", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        # After 0.7 s of CPU time the command has parsed its arguments, and is importing the chart libraries.
        wait_until(lambda: sum(psutil.Process(process.pid).cpu_times()[:2]) > 0.7)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("Stopped.\n", 130)
    assert not (tmp_path / "out").exists()


def test_report_csv_starts_with_byte_order_mark(run, tmp_path):
    write_report(run, tmp_path / "out")
    assert (tmp_path / "out/scores.csv").read_bytes().startswith(b"\xef\xbb\xbf")
