"""Killed processes, concurrent runs and external clusters. Results are compared with a run in a separate home."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from flows.service.subprocesses import find_free_port
from fsl.runs import Run, list_runs
from fsl.runs.maintenance import prune_artifacts, verify_artifacts
from fsl.store.attempts import list_attempts
from tests.helpers import (
    EXECUTABLE_PATH,
    assert_processes_exit,
    assert_same_results,
    format_set_options,
    get_computed_counts,
    get_last_flow_run,
    list_listening_addresses,
    make_tiny_overrides,
    run_cli,
    run_command,
    run_pipeline_in_process,
    wait_until,
)

BOTH_PROTOCOLS = "evaluation.protocols=disjoint,paper"
STAGES = ["decode", "catalog", "plan", "support", "profile", "embed logmel", "train", "fit", "evaluate", "results"]


def make_small_overrides(sounds):
    """Return an experiment with every stage, but few cells. Each cell costs two Prefect tasks in every restart."""
    return make_tiny_overrides(sounds, BOTH_PROTOCOLS, "methods=dfsl,calibrated", "support.conditions=mono")


@pytest.fixture(scope="module")
def uninterrupted_run(sounds, tmp_path_factory):
    return run_pipeline_in_process(tmp_path_factory.mktemp("home"), make_small_overrides(sounds))


@contextlib.contextmanager
def start_command(home, sounds, env, workers=1):
    command = [EXECUTABLE_PATH, "run", "folder", "--json", "--home", home, "--workers", str(workers)]
    with subprocess.Popen(
        [*command, *format_set_options(make_small_overrides(sounds))], env=env, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_run(process, home):
    stdout = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return Run(Path(json.loads(stdout)["path"]), home)


def find_worker(process):
    """Return the Dask worker of `process`, which is its only descendant that listens on a port, or None."""
    children = psutil.Process(process.pid).children(recursive=True)
    return next((child for child in children if list_listening_addresses([child])), None)


def has_reached_stage(home, stage):
    live_details = [attempt.details for attempt in list_attempts(home)[:1] if attempt.is_live]
    return any(
        "flow_run" in details and details.get("stage") in STAGES[STAGES.index(stage) :] for details in live_details
    )


def test_flow_killed_in_each_stage_resumes_with_same_results(uninterrupted_run, sounds, server_env, tmp_path):
    previous_inodes = {}
    for stage in STAGES:
        with start_command(tmp_path, sounds, server_env) as process:
            wait_until(lambda stage=stage: has_reached_stage(tmp_path, stage), poll_interval=0.002)
            if stage in ("embed logmel", "fit", "evaluate"):
                kind = {"embed logmel": "embeddings", "evaluate": "evaluation"}.get(stage, stage)
                wait_until(lambda kind=kind: list(tmp_path.glob(f"store/{kind}/[!.]*")), poll_interval=0.002)
            children = psutil.Process(process.pid).children(recursive=True)
            process.kill()
        assert_processes_exit(children)
        current_inodes = {path: path.stat().st_ino for path in tmp_path.glob("store/*/[!.]*")}
        assert previous_inodes.items() <= current_inodes.items()
        previous_inodes = current_inodes
    assert previous_inodes
    assert list_runs(tmp_path) == []
    run = run_command(tmp_path, make_small_overrides(sounds), "--workers", 1, env=server_env)
    assert get_computed_counts(run).keys() <= {"results"}
    assert_same_results(run, uninterrupted_run)


def test_concurrent_runs_recover_from_killed_workers_during_pruning(uninterrupted_run, sounds, server_env, tmp_path):
    with start_command(tmp_path, sounds, server_env) as first, start_command(tmp_path, sounds, server_env) as second:
        wait_until(lambda: list(tmp_path.glob("store/model/.*")), poll_interval=0.002)
        for process in (first, second):
            wait_until(partial(find_worker, process)).kill()

        def prune_while_running():
            prune_artifacts(tmp_path, keep=0, remove=True)
            return first.poll() is not None and second.poll() is not None

        wait_until(prune_while_running, 300, poll_interval=0.3)
        for process in (first, second):
            assert_same_results(wait_for_run(process, tmp_path), uninterrupted_run)
    assert {is_intact for _, is_intact in verify_artifacts(tmp_path)} == {True}


def test_job_that_always_kills_its_worker_fails_the_run(sounds, server_env, tmp_path):
    (tmp_path / "crashing_encoder.py").write_text("import os\nos.kill(os.getpid(), 9)")
    options = [
        "--home",
        tmp_path,
        "--workers",
        1,
        *format_set_options(make_tiny_overrides(sounds, "encoders=hear:crashing_encoder")),
    ]
    # The second setting makes every restart slower than Dask allows by default.
    env = server_env | {
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1",
        "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "0s",
    }
    result = run_cli("run", "folder", *options, env=env, cwd=tmp_path)
    assert (result.returncode, "Workers died each time" in result.stderr) == (1, True)
    assert get_last_flow_run(server_env)["state_name"] == "Failed"
    assert list_runs(tmp_path) == []


@contextlib.contextmanager
def start_external_cluster(working_directory, *worker_options, env=None):
    address, dask = f"tcp://127.0.0.1:{find_free_port()}", Path(sys.executable).with_name("dask")
    loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", *loopback_options, "--port", address.rpartition(":")[2]],
        ["worker", address, *loopback_options, *worker_options],
    ]
    processes = [
        subprocess.Popen([dask, *command], cwd=working_directory, env=env, start_new_session=True)
        for command in commands
    ]
    try:
        yield address
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_external_cluster_gives_same_results(finished_run, sounds, server_env, tmp_path):
    with start_external_cluster(tmp_path, "--nworkers", "2", "--nthreads", "1") as address:
        run = run_command(
            tmp_path / "home", make_tiny_overrides(sounds, BOTH_PROTOCOLS), "--scheduler", address, env=server_env
        )
    assert_same_results(run, finished_run)


@pytest.mark.parametrize("fault", ["threads", "version", "home"])
def test_incompatible_cluster_is_rejected_before_any_job(sounds, server_env, tmp_path, fault):
    # Simulates another machine: this code runs in the workers, and not in the flow's process.
    preload = {
        "threads": "pass",
        "version": "import tasks.worker; tasks.worker.get_code_version = lambda: '0.0.1'",
        "home": "import os; os.access = lambda p, m, real=os.access, **_: '.probe-' not in str(p) and real(p, m)",
    }
    (tmp_path / "preload.py").write_text(preload[fault])
    options = ["--nworkers", "1", "--nthreads", "2" if fault == "threads" else "1", "--preload", "preload.py"]
    with start_external_cluster(tmp_path, *options) as address:
        arguments = [
            "--home",
            tmp_path / "home",
            "--scheduler",
            address,
            *format_set_options(make_tiny_overrides(sounds)),
        ]
        result = run_cli("run", "folder", *arguments, env=server_env)
    assert {"threads": "--nthreads 1", "version": "but 0.0.1 on the worker", "home": "Share it"}[fault] in result.stderr
    assert not (tmp_path / "home/store").exists()
