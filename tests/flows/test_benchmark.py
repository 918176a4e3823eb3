"""The `run` command, on a real Prefect server and Dask cluster."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from flows.pruning import prune_home
from fsl.runs import Run, list_runs
from fsl.store import schemas
from tests.helpers import (
    EXECUTABLE_PATH,
    assert_processes_exit,
    assert_same_results,
    format_set_options,
    get_computed_counts,
    get_last_flow_run,
    list_listening_addresses,
    list_task_runs,
    make_tiny_overrides,
    run_cli,
    run_command,
    wait_until,
)

pytestmark = pytest.mark.slow

EXPECTED_UPSTREAM_TASKS = {
    "decode": set(),
    "catalog": {"decode"},
    "plan": {"catalog"},
    "support": {"plan"},
    "check-base-pools": {"plan"},
    "profile": {"plan"},
    "embed": {"plan", "profile"},
    "train": {"plan", "embed"},
    "fit": {"plan", "support", "embed", "train"},
    "evaluate": {"plan", "support", "embed", "train", "fit"},
    "results": {"catalog", "plan", "support", "train", "fit", "evaluate"},
}


def wait_for_task_runs(server_env, run):
    """Return the task runs of `run`, once the server has recorded the completion of all of them."""
    expected_count = sum(stage["tasks"] for stage in run.record["stages"])

    def get_completed_runs():
        task_runs = list_task_runs(server_env, run.record["flow_run"])
        return [task_run["state_type"] for task_run in task_runs] == ["COMPLETED"] * expected_count and task_runs

    return wait_until(get_completed_runs, 60)


@pytest.fixture(scope="module")
def two_worker_run(sounds, server_env, tmp_path_factory):
    return run_command(tmp_path_factory.mktemp("home"), make_tiny_overrides(sounds), "--workers", 2, env=server_env)


@pytest.fixture
def home_copy(two_worker_run, tmp_path):
    return shutil.copytree(two_worker_run.home, tmp_path / "home")


@pytest.fixture(scope="module")
def standalone_command(sounds, tmp_path_factory):
    """A finished one-worker command that started its own server, in a directory with a user's `tasks.py`."""
    directory = tmp_path_factory.mktemp("standalone")
    (directory / "tasks.py").write_text("raise SystemExit('the user has a module of this name')")
    options = ["--home", "home", "--workers", "1", *format_set_options(make_tiny_overrides(sounds))]
    command = [EXECUTABLE_PATH, "run", "folder", *options]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: list(directory.glob("home/store/plan/[!.]*")))
        parent = psutil.Process(process.pid)
        children = parent.children(recursive=True)
        addresses = list_listening_addresses([parent, *children])
        stdout = process.communicate()[0]
    assert process.returncode == 0
    return SimpleNamespace(home=directory / "home", children=children, addresses=addresses, stdout=stdout)


@pytest.fixture(scope="module")
def pruned_home(standalone_command, tmp_path_factory):
    home = shutil.copytree(standalone_command.home, tmp_path_factory.mktemp("pruned") / "home")
    assert "tasks in Prefect" in run_cli("prune", "--home", home, "--keep", 0, "--yes").stdout
    return home


def query_database(home, query):
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as connection:
        return [value for (value,) in connection.execute(query)]


@pytest.fixture(scope="module")
def repaired_run(two_worker_run, sounds, server_env, tmp_path_factory):
    """A second run in a copy of the home of `two_worker_run`, from which one embedding shard was deleted."""
    home = shutil.copytree(two_worker_run.home, tmp_path_factory.mktemp("repaired") / "home")
    shutil.rmtree(min((home / "store/embeddings").iterdir()))
    return run_command(home, make_tiny_overrides(sounds), "--workers", 1, env=server_env)


@pytest.fixture(scope="module")
def failed_command(sounds, server_env, tmp_path_factory):
    """The result, and the flow run, of a command whose support size is larger than any pool."""
    options = ["--workers", 1, "--json", *format_set_options(make_tiny_overrides(sounds, "support.sizes=500"))]
    result = run_cli("run", "folder", "--home", tmp_path_factory.mktemp("home"), *options, env=server_env)
    return result, get_last_flow_run(server_env)


@pytest.mark.parametrize("run_fixture", ["two_worker_run", "repaired_run"])
def test_task_inputs_link_to_upstream_task_runs(request, server_env, run_fixture):
    task_runs = wait_for_task_runs(server_env, request.getfixturevalue(run_fixture))
    task_names = {task_run["id"]: task_run["task_key"] for task_run in task_runs}
    upstream_tasks = defaultdict(set)
    for task_run in task_runs:
        upstream_tasks[task_run["task_key"]].update(task_names[edge["id"]] for edge in task_run["task_inputs"]["job"])
    assert upstream_tasks == EXPECTED_UPSTREAM_TASKS


def test_worker_count_does_not_change_results(standalone_command, two_worker_run):
    (record,) = json.loads(run_cli("runs", "--home", standalone_command.home, "--json").stdout)
    assert {stage["cached"] for stage in record["stages"]} == {False}
    assert_same_results(Run(standalone_command.home / "runs" / record["id"], standalone_command.home), two_worker_run)


def test_private_services_listen_on_loopback_only(standalone_command):
    assert len(standalone_command.addresses) >= 3
    assert {address.ip for address in standalone_command.addresses} == {"127.0.0.1"}


def test_child_processes_exit_with_the_command(standalone_command):
    assert standalone_command.children
    assert_processes_exit(standalone_command.children)


def test_private_server_records_every_task_run_before_it_stops(standalone_command):
    (run,) = list_runs(standalone_command.home)
    expected_states = ["COMPLETED"] * sum(stage["tasks"] for stage in run.record["stages"])
    assert query_database(standalone_command.home, "SELECT state_type FROM task_run") == expected_states


@pytest.mark.parametrize("table", ["task_run", "task_run_state", "log"])
def test_prune_deletes_task_history(standalone_command, pruned_home, table):
    assert query_database(standalone_command.home, f"SELECT id FROM {table}")
    assert query_database(pruned_home, f"SELECT id FROM {table}") == []


def test_prune_keeps_results_artifact_of_flow_run(pruned_home):
    assert query_database(pruned_home, "SELECT key FROM artifact JOIN flow_run f ON f.id = flow_run_id") == ["results"]


def test_prune_leaves_no_free_database_pages(pruned_home):
    assert query_database(pruned_home, "PRAGMA freelist_count") == [0]


@pytest.mark.parametrize("pattern", ["locks/*", "prefect/storage/*"])
def test_prune_deletes_files_of_pruned_artifacts(standalone_command, pruned_home, pattern):
    assert list(standalone_command.home.glob(pattern))
    assert list(pruned_home.glob(pattern)) == []


@pytest.mark.parametrize("options", [{"keep": 1, "remove": True}, {"keep": 0, "remove": False}])
def test_prune_keeps_history_of_retained_run(standalone_command, tmp_path, options):
    home, query = shutil.copytree(standalone_command.home, tmp_path / "home"), "SELECT id FROM task_run ORDER BY id"
    prune_home(home, **options)
    assert query_database(home, query) == query_database(standalone_command.home, query)


def test_command_prints_summary(standalone_command):
    assert "novel n=4" in standalone_command.stdout


def test_dashboard_hint_has_absolute_home(standalone_command):
    assert f"dashboard --home {standalone_command.home}" in standalone_command.stdout


def test_only_deleted_artifact_is_recomputed(repaired_run):
    assert get_computed_counts(repaired_run) == {"embed logmel": 1}


def test_recomputed_artifact_gives_same_results(repaired_run, two_worker_run):
    assert_same_results(repaired_run, two_worker_run)


def test_reused_artifacts_have_cached_state(repaired_run, server_env):
    states = sorted(task_run["state_name"] for task_run in wait_for_task_runs(server_env, repaired_run))
    assert states == ["Cached"] * (len(states) - 1) + ["Completed"]


def test_cached_run_starts_no_server(home_copy, sounds):
    run = run_command(home_copy, make_tiny_overrides(sounds))
    assert get_computed_counts(run) == {}
    assert "flow_run" not in run.record
    assert not (home_copy / "prefect").exists()


def test_summary_has_documented_columns(two_worker_run):
    assert two_worker_run.read_table(schemas.SUMMARY).columns[:16].tolist() == [
        "encoder", "method", "protocol", "n_support", "support", "classes", "stratum", "level", "metric",
        "mean", "ci_low", "ci_high", "episode_ci_low", "episode_ci_high", "n_classes", "n_positives",
    ]  # fmt: skip


def test_summary_level_is_null_only_for_stratum_all(two_worker_run):
    summary = two_worker_run.read_table(schemas.SUMMARY)
    assert set(summary.stratum) == {"all", "polyphony", "snr"}
    assert (summary.level.isna() == (summary.stratum == "all")).all()


def test_summary_means_are_in_unit_interval(two_worker_run):
    means = two_worker_run.read_table(schemas.SUMMARY)["mean"]
    assert set(means.between(0, 1)) == {True}


def test_failed_task_fails_the_flow_run(failed_command):
    _, flow_run = failed_command
    assert flow_run["state_name"] == "Failed"


def test_failed_task_is_reported_without_traceback(failed_command):
    result, _ = failed_command
    assert (result.returncode, result.stdout) == (1, "")
    assert "needs 500 'mono' clips" in result.stderr
    assert "Traceback" not in result.stderr


def test_sigint_terminates_all_processes(sounds, tmp_path):
    command = [EXECUTABLE_PATH, "run", "folder", "--home", tmp_path, *format_set_options(make_tiny_overrides(sounds))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_until(lambda: list(tmp_path.glob("store/support/[!.]*")))
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        stderr = process.communicate(timeout=90)[1]
    assert process.returncode == 130
    assert "Traceback" not in stderr
    assert children
    assert_processes_exit(children)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["rnu"], "Did you mean 'run'"),
        (["run", "esc"], "Did you mean 'esc50'"),
        (["run", "--workers", "0"], "from 1 to"),
        (["run", "--device", "cuda:99"], "cuda:99 is not available"),
        (["run", "esc50", "--set", "source.root=."], "has no meta/esc50.csv"),
        (["dashboard", "--port", "99999"], "Can't listen"),
    ],
)
def test_invalid_argument_prints_at_most_two_lines(arguments, expected_message, tmp_path):
    result = run_cli(*arguments, "--home", tmp_path, cwd=tmp_path)
    assert result.returncode != 0
    assert expected_message in result.stderr
    assert len(result.stderr.splitlines()) <= 2


def test_help_imports_no_large_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", EXECUTABLE_PATH, "--help"], capture_output=True, text=True
    )
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "shotcaller" in imported_modules
    assert not {"torch", "prefect", "pandas", "numpy", "streamlit"} & imported_modules
