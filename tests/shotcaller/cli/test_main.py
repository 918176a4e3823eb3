import errno
import json
import os
import shutil
import subprocess
import sys

import pytest

from shotcaller.cli.main import main
from tests.helpers import TEST_DATA, run_cli

MACHINE_OPTIONS = "--set --workers --device --scheduler"
OPTIONS_OF_RELEASE_0_2 = {
    "run": f"--dataset-only --json --dry-run {MACHINE_OPTIONS}",
    "export": "--split --soundscape --limit --only --workers",
    "runs": "--json",
    "report": "--out",
    "advise": "--budget --polyphony --snr --json",
    "compare": "--metric --json",
    "dashboard": "--port",
    "serve": f"--host --port --prefect-port --nightly --at --timezone --keep {MACHINE_OPTIONS}",
    "prune": "--yes --keep",
    "verify": "",
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The default home, which has one stored run. `main` leaves this process's signal handlers unchanged."""
    monkeypatch.setattr("shotcaller.cli.main.install_termination_handlers", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    monkeypatch.setenv("SHOTCALLER_HOME", str(tmp_path))
    shutil.unpack_archive(TEST_DATA / "format-1.tar.xz", tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize(("command", "options"), OPTIONS_OF_RELEASE_0_2.items())
def test_command_keeps_released_options(command, options, capsys):
    assert main([command, "-h"]) == 0
    assert {"--home", *options.split()} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("arguments", "expected_code", "expected_text"),
    [
        ([], 2, "Missing command"),
        (["rnu"], 2, "Did you mean 'run'"),
        (["runs", "--jsno"], 2, "--json"),
        (["runs", "extra"], 2, "extra"),
        (["advise"], 2, "RUN"),
        (["advise", "latest", "--budget", "1.5"], 2, "'--budget': expected an integer from 1 to 1,000,000, got '1.5'"),
        (["prune", "--keep", "-1"], 2, "from 0 to"),
        (["export", "latest", "output", "--split", "base-tst"], 2, "Did you mean 'base-test'"),
        (["compare", "latest", "latest", "--metric", "recal"], 2, "Did you mean 'recall'"),
        (["compare", "latest", "latest", "--metric", "\x1b[2J"], 2, "\\x1b[2J"),
        (["advise", "absent"], 1, "'absent'"),
        (["advise", "\udcff"], 1, "\\udcff"),
        (["serve", "--at", "25:00"], 1, "'25:00'"),
        (["serve", "--set", "seed=1"], 1, "needs --nightly"),
    ],
)
def test_invalid_arguments_give_short_error(arguments, expected_code, expected_text, capsys):
    assert main(arguments) == expected_code
    output = capsys.readouterr()
    assert output.out == ""
    assert expected_text in output.err
    assert len(output.err.splitlines()) <= 2


@pytest.mark.parametrize(
    ("exception", "expected_code", "expected_text"),
    [
        (KeyboardInterrupt(), 130, "Stopped.\n"),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "Free some space"),
        (UnicodeEncodeError("ascii", "é", 0, 1, "out of range"), 1, "PYTHONUTF8=1"),
    ],
)
def test_system_exception_sets_exit_code(exception, expected_code, expected_text, monkeypatch, capsys):
    def raise_exception(home):
        raise exception

    monkeypatch.setattr("fsl.runs.list_runs", raise_exception)
    assert main(["runs"]) == expected_code
    assert expected_text in capsys.readouterr().err


def test_runs_json_lists_stored_records(home, capsys):
    (run_directory,) = (home / "runs").iterdir()
    stored_record = json.loads((run_directory / "record.json").read_text())
    assert main(["runs", "--json"]) == 0
    derived_fields = {"path": str(run_directory), "dataset_only": False, "differing_settings": {}}
    assert json.loads(capsys.readouterr().out) == [stored_record | derived_fields]


def test_home_option_accepts_non_utf8_path(home, capsys):
    link_path = home / "link-\udcff"
    link_path.symlink_to(home)
    assert main(["runs", "--home", str(link_path)]) == 0
    assert "demo (synthetic)" in capsys.readouterr().out


def test_verify_exits_with_code_one_for_damaged_run(home, capsys):
    (summary_path,) = home.glob("runs/*/summary.parquet")
    summary_path.write_bytes(b"damaged")
    assert main(["verify"]) == 1
    assert "1 damaged" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "expected_completion"),
    [("rep", "report"), ("run --dry", "--dry-run"), ("run dem", "demo"), ("compare a b --metric rec", "recall")],
)
def test_bash_completion_offers_match(words, expected_completion):
    variables = {
        "_SHOTCALLER_COMPLETE": "complete_bash",
        "COMP_WORDS": f"shotcaller {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert run_cli(env=os.environ | variables).stdout.split() == [expected_completion]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_help_imports_no_large_library(arguments):
    code = f"import sys, shotcaller.cli.main as cli; cli.main({arguments}); print(*sys.modules)"
    module_names = set(subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split())
    assert "typer" in module_names
    assert not {"torch", "prefect", "pandas", "numpy", "streamlit", "rich"} & module_names
