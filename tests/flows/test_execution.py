"""Several experiments in one flow run, on a real Prefect server and Dask cluster."""

import os
from unittest import mock

import pytest

from fsl.config.loading import load_experiment
from fsl.machine import Machine
from fsl.store.attempts import list_attempts
from shotcaller.run_subprocess import call_in_subprocess
from tests.flows.experiments_flow import run_experiments_flow
from tests.helpers import (
    REPOSITORY,
    call_prefect_api,
    get_computed_counts,
    list_task_runs,
    make_tiny_overrides,
    wait_until,
)

SUPPORT_SIZES = {"first": 2, "too large": 500, "last": 3}


@pytest.fixture(scope="module")
def results(sounds, server_env, tmp_path_factory):
    overrides = make_tiny_overrides(sounds, "methods=prototype", "support.conditions=mono")
    experiments = {
        label: load_experiment("folder", [*overrides, f"support.sizes={size}"]) for label, size in SUPPORT_SIZES.items()
    }
    machine = Machine(tmp_path_factory.mktemp("home"), 1, "cpu")
    with mock.patch.dict(os.environ, server_env | {"PYTHONPATH": str(REPOSITORY)}):
        return call_in_subprocess(run_experiments_flow, (experiments, machine))


def test_each_experiment_publishes_its_own_run(results):
    assert [set(results[label].summary.n_support) for label in ("first", "last")] == [{2}, {3}]


def test_extended_details_are_in_record(results):
    assert results["last"].record["label"] == "last"


def test_failed_experiment_returns_its_error(results):
    assert "needs 500 'mono' clips" in str(results["too large"])


def test_failed_experiment_is_kept_as_attempt(results):
    (attempt,) = list_attempts(results["first"].home)
    assert attempt.details["error"] == str(results["too large"])


def test_shared_stages_are_computed_once(results):
    assert {"plan", "embed logmel", "train"} <= get_computed_counts(results["first"]).keys()
    assert not {"plan", "embed logmel", "train"} & get_computed_counts(results["last"]).keys()


def test_shared_job_has_one_task_run(results, server_env):
    def list_task_keys():
        keys = [run["task_key"] for run in list_task_runs(server_env, results["last"].record["flow_run"])]
        return keys.count("results") == 2 and keys

    assert wait_until(list_task_keys, 60).count("train") == 1


def test_flow_run_has_flat_parameters(results, server_env):
    flow_run_filter = {"id": {"any_": [results["first"].record["flow_run"]]}}
    (flow_run,) = call_prefect_api(server_env, "/flow_runs/filter", flow_runs=flow_run_filter)
    assert flow_run["parameters"].keys() == {"labels", "home", "workers", "device", "scheduler"}
