"""Task names, edges and retries, as a real Prefect server records them."""

import contextlib
import errno
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from distributed import KilledWorker
from prefect import flow
from prefect.runtime import flow_run

from flows.service.subprocesses import find_free_port
from fsl.errors import ShotcallerError
from fsl.store.artifacts import Store
from tasks.arguments import Unkeyed
from tasks.prefect_builder import PrefectBuilder, is_transient_error
from tasks.stage import Stage
from tests.helpers import REPOSITORY, list_task_runs, wait_until

FAULTS = ("network", "worker", "user", "permanent network")
FLOW_SCRIPT = "import sys; from tests.tasks.test_prefect_builder import run_faulty_flow; run_faulty_flow(sys.argv[1])"


def raise_fault(fault):
    if "network" in fault:
        socket.create_connection(("127.0.0.1", find_free_port()))
    if fault == "worker":
        try:
            raise KilledWorker("task", None, 1)
        except KilledWorker:
            raise ShotcallerError("The worker died.") from None
    raise ShotcallerError("The setting is invalid.")


def write_after_fault(paths, fault, marker_path):
    if fault.startswith("permanent") or not marker_path.value.exists():
        marker_path.value.touch()
        raise_fault(fault)


def write_nothing(paths, upstream=None):
    pass


class InProcessCluster:
    def count_slots(self):
        return 1

    def run_job(self, job):
        job.run()

    def cancel_jobs(self):
        pass


def run_faulty_flow(home_name):
    """Run a job for each of `FAULTS` in one flow run, and deferred jobs in another. Call it in a process of its own."""
    store, stage = Store(Path(home_name)), Stage("faulty", "test", 1, write_after_fault)

    @flow
    def build_jobs():
        builder = PrefectBuilder(InProcessCluster(), lambda *progress: None)
        for fault in FAULTS:
            job = stage.create_job(store, fault, fault, Unkeyed(store.home / fault))
            with contextlib.suppress(ShotcallerError, ConnectionError):
                builder("faulty", [], [job])
        return flow_run.id

    print(json.dumps({"flow_run_id": build_jobs(), **flow(build_deferred_jobs)(store)}))


def build_deferred_jobs(store):
    """Return the order of events for a deferred job, before an independent stage and before a dependent one."""
    events, deferred_job_started = [], threading.Event()

    class RecordingCluster(InProcessCluster):
        def run_job(self, job):
            if job.label == "independent":
                # This times out unless the two jobs run concurrently.
                assert deferred_job_started.wait(60)
            events.append(job.label)
            deferred_job_started.set()
            job.run()

    orders = {}
    for name in ("independent", "dependent"):
        builder = PrefectBuilder(RecordingCluster(), lambda *progress: None)
        deferred_job = Stage(f"before {name}", "test", 1, write_nothing).create_job(store, "deferred")
        deferred_job.is_deferrable = True
        builder("first", [], [deferred_job])
        events.append("returned")
        upstream = deferred_job.output if name == "dependent" else None
        builder("second", [], [Stage(name, "test", 1, write_nothing).create_job(store, name, upstream)])
        orders[name] = events.copy()
        events.clear()
    return orders


@pytest.fixture(scope="module")
def flow_result(server_env, tmp_path_factory):
    command = [sys.executable, "-c", FLOW_SCRIPT, tmp_path_factory.mktemp("home")]
    return json.loads(subprocess.check_output(command, env=server_env, cwd=REPOSITORY).splitlines()[-1])


@pytest.fixture(scope="module")
def task_runs(server_env, flow_result):
    """The finished task run of each of `FAULTS`."""
    flow_run_id = flow_result["flow_run_id"]

    def get_finished_runs():
        runs = [run for run in list_task_runs(server_env, flow_run_id) if run["state_type"] in ("COMPLETED", "FAILED")]
        return runs if len(runs) == len(FAULTS) else None

    return {run["name"].removeprefix("faulty: "): run for run in wait_until(get_finished_runs, 60)}


@pytest.mark.parametrize("fault", ["network", "worker"])
def test_transient_fault_is_retried(task_runs, fault):
    assert (task_runs[fault]["state_name"], task_runs[fault]["run_count"]) == ("Completed", 2)


def test_user_error_is_not_retried(task_runs):
    assert (task_runs["user"]["state_name"], task_runs["user"]["run_count"]) == ("Failed", 1)


def test_permanent_network_fault_fails_after_two_retries(task_runs):
    task_run = task_runs["permanent network"]
    assert (task_run["state_name"], task_run["run_count"]) == ("Failed", 3)


@pytest.mark.parametrize("next_stage", ["independent", "dependent"])
def test_deferred_job_is_built_during_next_stage(flow_result, next_stage):
    assert flow_result[next_stage] == ["returned", "deferred", next_stage]


def test_full_disk_is_not_transient():
    assert not is_transient_error(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
