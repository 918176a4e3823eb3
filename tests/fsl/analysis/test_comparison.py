import json
import shutil

import numpy as np
import pytest

from fsl.analysis.comparison import KEY_COLUMNS, compare_configs, compare_results
from tests.helpers import make_tiny_overrides, run_cli, run_pipeline_in_process

PAIRING_BY_OVERRIDE = {"training.max_steps=3": "draws", "support.seed=1": "classes", "classes.seed=1": "none"}


@pytest.fixture(scope="module")
def runs_by_override(finished_run, sounds, tmp_path_factory):
    home = shutil.copytree(finished_run.home, tmp_path_factory.mktemp("comparison") / "home")
    return {
        override: run_pipeline_in_process(home, make_tiny_overrides(sounds, "methods=prototype", override))
        for override in PAIRING_BY_OVERRIDE
    }


def read_overall_f_measures(run):
    return run.summary.query("stratum == 'all' and metric == 'f_measure'").set_index(KEY_COLUMNS)


@pytest.mark.parametrize("override", PAIRING_BY_OVERRIDE)
def test_config_comparison_lists_changed_setting(finished_run, runs_by_override, override):
    assert override.partition("=")[0] in set(compare_configs(finished_run, runs_by_override[override]).setting)


@pytest.mark.parametrize(("override", "expected"), PAIRING_BY_OVERRIDE.items())
def test_comparison_uses_strongest_available_pairing(finished_run, runs_by_override, override, expected):
    assert compare_results(finished_run, runs_by_override[override])["paired by"].tolist() == [expected] * 8


@pytest.mark.parametrize("override", PAIRING_BY_OVERRIDE)
def test_change_equals_difference_of_stored_summaries(finished_run, runs_by_override, override):
    other_run = runs_by_override[override]
    results = compare_results(finished_run, other_run).set_index(KEY_COLUMNS)
    first, second = (read_overall_f_measures(run)["mean"][results.index] for run in (finished_run, other_run))
    assert (second - first).abs().max() > 1e-6
    expected = np.column_stack([first, second, second - first])
    np.testing.assert_allclose(results[["A", "B", "change"]], expected, atol=1e-12, equal_nan=False)


def test_comparison_reports_chance_level_of_each_run(finished_run, runs_by_override):
    other_run = runs_by_override["classes.seed=1"]
    results = compare_results(finished_run, other_run).set_index(KEY_COLUMNS)
    expected = [read_overall_f_measures(run).chance_level[results.index] for run in (finished_run, other_run)]
    assert not np.allclose(*expected)
    np.testing.assert_allclose(results[["chance A", "chance B"]], np.column_stack(expected), equal_nan=False)


def test_compare_command_reports_no_difference_for_same_run(finished_run):
    result = run_cli("compare", finished_run.id, finished_run.id, "--home", finished_run.home, "--json")
    output = json.loads(result.stdout)
    assert (output["config"], {row["verdict"] for row in output["results"]}) == ([], {"same"})
