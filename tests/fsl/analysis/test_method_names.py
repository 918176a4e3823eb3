"""Analysis of runs whose methods this install lacks. Each is a stored run with a built-in method renamed."""

import json
import shutil

import pandas as pd
import pytest

from fsl.analysis.comparison import compare_configs, compare_results
from fsl.analysis.hypothesis_tests import evaluate_run_claims, measure_forgetting
from fsl.analysis.recommendation import recommend_configuration
from fsl.runs import RECORD_FILE, find_run
from fsl.store import schemas
from tests.helpers import TEST_DATA

pytestmark = pytest.mark.slow

METHOD_NAMES = ["py:absent_module", "method-of-a-later-release"]


def create_run(home, renames, method_options=None):
    """Unpack the run of 0.2.0, with only the methods in `renames`, under their new names."""
    shutil.unpack_archive(TEST_DATA / "release-0.2.0-run.tar.xz", home, filter="data")
    run_directory = find_run(home, "latest").path
    for table in (schemas.SUMMARY, schemas.COUNTS, schemas.CONFUSION):
        rows = pd.read_parquet(table.get_path(run_directory))
        rows[rows.method.isin(renames)].replace({"method": renames}).to_parquet(
            table.get_path(run_directory), index=False
        )
    record = json.loads((run_directory / RECORD_FILE).read_text())
    record["config"].update(methods=list(renames.values()), method_options=method_options or {})
    (run_directory / RECORD_FILE).write_text(json.dumps(record))
    return find_run(home, "latest")


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_absent_method_is_recommended_like_builtin(tmp_path, name):
    builtin = recommend_configuration(create_run(tmp_path / "builtin", {"logistic": "logistic"}), 4)
    actual = recommend_configuration(create_run(tmp_path / "renamed", {"logistic": name}), 4)
    assert actual.best == builtin.best | {"method": name}


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_absent_method_has_forgetting_rows_like_builtin(tmp_path, name):
    builtin = measure_forgetting(create_run(tmp_path / "builtin", {"prototype": "prototype", "dfsl": "dfsl"}))
    actual = measure_forgetting(create_run(tmp_path / "renamed", {"prototype": "prototype", "dfsl": name}))
    assert len(actual) == 2
    pd.testing.assert_frame_equal(actual, builtin.assign(method=name))


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_absent_method_appears_in_comparison(tmp_path, name):
    run = create_run(tmp_path, {"dfsl": name})
    assert compare_results(run, run).method.tolist() == [name] * 8


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_claims_are_not_tested_on_absent_method(tmp_path, name):
    assert set(evaluate_run_claims(create_run(tmp_path, {"dfsl": name})).verdict) == {"not tested"}


def test_config_comparison_lists_method_option_of_one_run(tmp_path):
    first = create_run(tmp_path / "first", {"dfsl": "py:knn"})
    second = create_run(tmp_path / "second", {"dfsl": "py:knn"}, {"py:knn": {"k": 3}})
    assert compare_configs(first, second).to_numpy().tolist() == [["method_options.py:knn.k", "None", "3"]]
