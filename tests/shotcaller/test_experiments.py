"""The Python API, from this process, from a script and from an IPython kernel."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing

import pandas as pd
import psutil
import pytest
from jupyter_client.manager import run_kernel

import shotcaller
from tests.helpers import TEST_DATA, assert_processes_exit, wait_until

EXPERIMENT = """
encoders = ["logmel"]
methods = ["prototype"]
classes = {novel_val = 2, novel_test = 2}
mix.soundscapes = {base_train = 100, base_val = 30, base_test = 40, novel_val = 100, novel_test = 200}
training = {features = 32, max_steps = 100, validate_every = 50}
support = {sizes = [2], conditions = ["mono"]}
evaluation = {episodes = 2, validation_episodes = 2}
"""
# It has no `__main__` guard, so a subprocess that imported it would print a second line.
SCRIPT = """
import json, os, signal, sys
import shotcaller

def get_process_state():
    return [dict(os.environ), [repr(signal.getsignal(number)) for number in signal.valid_signals()]]

state_before = get_process_state()
runs = [shotcaller.run_experiment("folder", json.loads(sys.argv[1]), home="home", workers=1) for _ in range(2)]
print(json.dumps({
    "states": [state_before, get_process_state()],
    "records": [run.record for run in runs],
    "methods": list(runs[0].summary.method.unique()),
    "modules": list(sys.modules),
}))
"""


@pytest.fixture(scope="module")
def overrides(sounds):
    return tomllib.loads(EXPERIMENT) | {"source.root": str(sounds)}


@pytest.fixture(scope="module")
def script_output(overrides, tmp_path_factory):
    directory = tmp_path_factory.mktemp("script")
    (directory / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", json.dumps(overrides)]
    return json.loads(subprocess.check_output(command, cwd=directory, timeout=600))


@pytest.fixture
def home(tmp_path):
    """A home with two stored runs, of which `20990101-newest` is the later."""
    shutil.unpack_archive(TEST_DATA / "format-1.tar.xz", tmp_path, filter="data")
    (run_directory,) = (tmp_path / "runs").iterdir()
    shutil.copytree(run_directory, tmp_path / "runs/20990101-newest")
    return tmp_path


def test_import_loads_no_dependency():
    code = "import sys, shotcaller; print(*sys.modules)"
    module_names = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "shotcaller" in module_names
    assert not {"torch", "prefect", "pandas", "numpy", "fsl"} & module_names


@pytest.mark.slow
@pytest.mark.parametrize("name", shotcaller.__all__)
def test_public_name_resolves(name):
    assert getattr(shotcaller, name).__name__ == name


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="run_experimnet"):
        _ = shotcaller.run_experimnet


def test_load_run_defaults_to_latest_in_default_home(home, monkeypatch):
    monkeypatch.setenv("SHOTCALLER_HOME", str(home))
    assert shotcaller.load_run() == shotcaller.Run(home / "runs/20990101-newest", home)


def test_load_run_expands_tilde_in_home(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home.parent))
    assert shotcaller.load_run("newest", home=f"~/{home.name}").home == home


def test_load_results_labels_each_summary_with_run_id(home):
    results = shotcaller.load_results(home=home)
    assert results.run_id.nunique() == 2
    newest_rows = results.query("run_id == '20990101-newest'").drop(columns="run_id").reset_index(drop=True)
    pd.testing.assert_frame_equal(newest_rows, shotcaller.load_run(home=home).summary)


def test_load_results_skips_damaged_run_with_warning(home):
    (home / "runs/20990101-newest/summary.parquet").write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="20990101-newest"):
        assert shotcaller.load_results(home=home).run_id.nunique() == 1


def test_load_results_of_empty_home_has_summary_columns(home):
    results = shotcaller.load_results(home=home / "absent")
    assert results.empty
    assert set(results.columns) == set(shotcaller.load_results(home=home).columns)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"workers": 0}, "workers must be an integer from 1"),
        ({"home": "s3://bucket"}, "is a URL"),
        pytest.param({"overrides": {"support.size": [5]}}, "'support.sizes'", marks=pytest.mark.slow),
    ],
)
def test_run_experiment_raises_shotcaller_error(arguments, message, tmp_path):
    with pytest.raises(shotcaller.ShotcallerError, match=message):
        shotcaller.run_experiment("demo", **{"home": tmp_path} | arguments)


@pytest.mark.slow
def test_script_without_main_guard_gets_results(script_output):
    assert script_output["methods"] == ["prototype"]
    assert script_output["records"][0]["flow_run"]


@pytest.mark.slow
def test_second_call_publishes_cached_run(script_output):
    first_record, second_record = script_output["records"]
    assert first_record["id"] != second_record["id"]
    assert {stage["cached"] for stage in second_record["stages"]} == {True}


@pytest.mark.slow
def test_run_experiment_preserves_process_state(script_output):
    state_before, state_after = script_output["states"]
    assert state_after == state_before


@pytest.mark.slow
def test_run_experiment_does_not_import_prefect_in_caller(script_output):
    assert "shotcaller" in script_output["modules"]
    assert not {"prefect", "distributed", "torch"} & set(script_output["modules"])


@pytest.mark.slow
def test_run_experiment_works_in_ipython_kernel(overrides, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    code = f"""
import asyncio, shotcaller
assert asyncio.get_running_loop().is_running()
run = shotcaller.run_experiment("folder", {overrides!r}, home="home", workers=1, dataset_only=True)
print("base-train soundscapes:", len(run.soundscapes.query("split == 'base-train'")))
"""
    messages = []
    with run_kernel(startup_timeout=120, cwd=tmp_path) as client:
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=600)
    assert reply["content"]["status"] == "ok", reply["content"]
    cell_output = "".join(message["content"].get("text", "") for message in messages)
    assert "Starting the flow" in cell_output
    assert "base-train soundscapes: 100" in cell_output


@pytest.mark.slow
def test_keyboard_interrupt_stops_flow_run(overrides, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", json.dumps(overrides | {"evaluation.episodes": 1000})]
    home = tmp_path / "home"
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            wait_until(lambda: list(home.glob("store/evaluation/[!.]*")))
            descendants = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
    assert_processes_exit(descendants)
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as connection:
        assert connection.execute("SELECT state_type FROM flow_run").fetchall() == [("CRASHED",)]
