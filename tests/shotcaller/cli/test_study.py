"""`shotcaller study` on a real Prefect server and Dask cluster."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import shotcaller
from fsl.config.method_registry import METHOD_MODULES_VARIABLE
from fsl.runs import list_runs
from fsl.runs.study import Study
from tests.helpers import (
    EXECUTABLE_PATH,
    assert_processes_exit,
    format_set_options,
    get_computed_counts,
    make_tiny_overrides,
    run_cli,
    wait_until,
)

pytestmark = pytest.mark.slow

# No class has 1,000 clips, so half of the runs fail.
SWEEPS = ["--sweep", "support.sizes=1000,2", "--sweep", "calibrated.shrinkage=0.1,10"]
BLOCKING_METHOD = """
import time
from pathlib import Path

import numpy as np

def score_queries(base, support, support_classes, queries):
    marker = Path({marker!r})
    if not marker.exists():
        marker.touch()
        time.sleep(600)
    return np.ones((len(queries), len(np.unique(support_classes))))
"""


@pytest.fixture(scope="module")
def study_options(sounds):
    overrides = make_tiny_overrides(sounds, "methods=prototype,calibrated", "support.conditions=mono")
    return ["study", "folder", *format_set_options(overrides), *SWEEPS, "--folds", 2, "--workers", 1, "--json"]


@pytest.fixture(scope="module")
def result(study_options, server_env, tmp_path_factory):
    return run_cli(*study_options, "--name", "first", "--home", tmp_path_factory.mktemp("home"), env=server_env)


@pytest.fixture(scope="module")
def study(result):
    assert result.stdout, result.stderr
    path = Path(json.loads(result.stdout)["path"])
    return Study(path, path.parents[1])


def test_failed_runs_fail_the_command(result):
    assert (result.returncode, "error: 4 of 8 runs failed" in result.stderr) == (1, True)


def test_summary_pools_the_finished_runs(study):
    novel = study.summary.query("classes == 'novel' and stratum == 'all'")
    rows = novel[["support.sizes", "calibrated.shrinkage", "run_count", "n_classes"]].drop_duplicates()
    assert rows.to_numpy().tolist() == [[2, 0.1, 2, 8], [2, 10, 2, 8]]


def test_runs_share_one_flow_run(study):
    assert {run.record["flow_run"] for run in study.runs} == {study.record["flow_run"]} != {None}


def test_second_value_computes_only_its_method(study):
    assert get_computed_counts(study.runs[1]) == {"fit": 1, "evaluate": 1, "results": 1}


def test_no_scored_class_was_used_for_tuning(study):
    for run in study.runs:
        assert len(run.record["classes"]["novel-val"]) == 2
        assert set(run.counts.label).isdisjoint(run.record["classes"]["novel-val"])


def test_stored_config_resumes_through_python_api(study):
    resumed = shotcaller.run_study(
        study.config_path, sweep={"support.sizes": [2]}, home=study.home, workers=1, name="b"
    )
    assert resumed.record["runs"] == study.record["runs"]
    assert resumed.summary.equals(study.summary)
    assert len(list_runs(study.home)) == 4


def test_deployed_flow_reuses_finished_runs(study, server_env):
    script = (
        "import sys, flows.study as f; print(f.study(sys.argv[1], sweeps=sys.argv[2:4], name='c', home=sys.argv[4]))"
    )
    command = [
        sys.executable,
        "-c",
        script,
        study.config_path,
        "support.sizes=2",
        "calibrated.shrinkage=10",
        study.home,
    ]
    output = subprocess.run(command, env=server_env, capture_output=True, text=True, check=True).stdout
    assert Study(Path(output.splitlines()[-1]), study.home).record["runs"] == study.record["runs"][1::2]


def test_killed_study_resumes_at_interrupted_run(sounds, server_env, tmp_path):
    home, marker = tmp_path / "home", tmp_path / "started"
    (tmp_path / "blocking_method.py").write_text(BLOCKING_METHOD.format(marker=str(marker)))
    overrides = make_tiny_overrides(sounds, "training.max_steps=20", "support={sizes=[2], conditions=['mono']}")
    arguments = ["study", "folder", *format_set_options(overrides), "--sweep", "methods=prototype,py:blocking_method"]
    arguments += ["--workers", "1", "--json", "--home", home]
    options = {"env": server_env | {METHOD_MODULES_VARIABLE: "blocking_method"}, "cwd": tmp_path}
    with subprocess.Popen([EXECUTABLE_PATH, *arguments], **options) as process:
        try:
            wait_until(lambda: marker.exists() or process.poll() is not None)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    assert_processes_exit(children)
    (finished_run,) = list_runs(home)

    result = run_cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    first_run, second_run = Study(Path(json.loads(result.stdout)["path"]), home).runs
    assert first_run.id == finished_run.id
    assert get_computed_counts(second_run).keys() - {"fit"} == {"evaluate", "results"}


def test_runs_lists_differing_settings(study):
    lines = run_cli("runs", "--home", study.home).stdout.splitlines()
    assert next(line for line in lines if study.runs[1].id in line).endswith(
        "classes.fold=1, calibrated.shrinkage=10.0"
    )
    assert next(line for line in lines if study.id in line).split()[1:5] == ["first", "4", "of", "8"]


def test_dry_run_counts_shared_stages_once(study_options, tmp_path):
    forecast = json.loads(run_cli(*study_options, "--dry-run", "--home", tmp_path).stdout)
    # Each fold and size has one cell of `prototype`, and two of `calibrated`.
    assert (len(forecast["runs"]), forecast["distinct"]) == (8, {"datasets": 2, "base_models": 2, "cells": 12})
    assert not list_runs(tmp_path)
