"""Backward compatibility with runs that releases 0.1.0 and 0.2.0 wrote, from synthetic sounds."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from dashboard.report import write_report
from fsl.analysis.summary_table import build_summary_table
from fsl.evaluation.summary import summarize_counts
from fsl.runs import RECORD_FILE, find_run
from fsl.store import schemas
from fsl.store.artifacts import matches_manifest
from tests.helpers import TEST_DATA

ARCHIVES = {"0.1.0": "format-1.tar.xz", "0.2.0": "release-0.2.0-run.tar.xz"}
TABLE_NAMES = [
    *("summary", "counts", "confusion", "errors", "support", "halves", "curves", "tuning"),
    *("catalog", "left_out", "soundscapes", "events", "clips", "contents"),
]


@pytest.fixture(scope="module", params=ARCHIVES)
def stored_run(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    shutil.unpack_archive(TEST_DATA / ARCHIVES[request.param], home, filter="data")
    run = find_run(home, "latest")
    assert run.record["versions"]["shotcaller"] == request.param
    return run


@pytest.fixture(scope="module")
def recomputed_summary(stored_run):
    cells = stored_run.counts.groupby(list(schemas.CELL), sort=False)
    return pd.concat(summarize_counts(counts) for _, counts in cells)


def test_stored_run_matches_manifest(stored_run):
    assert matches_manifest(stored_run.path, verify_all_checksums=True)


def test_record_equals_stored_json(stored_run):
    stored_json = json.loads((stored_run.path / RECORD_FILE).read_text())
    assert stored_run.record == stored_json | {"path": str(stored_run.path)}


def test_experiment_preserves_stored_settings(stored_run):
    actual = pd.json_normalize(stored_run.experiment.model_dump(mode="json")).iloc[0].to_dict()
    expected = pd.json_normalize(stored_run.record["config"]).iloc[0].to_dict()
    assert len(expected) > 40
    assert {key: actual[key] for key in expected} == expected


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_table_property_preserves_stored_columns(stored_run, name):
    expected = pd.read_parquet(stored_run.path / f"{name}.parquet")
    pd.testing.assert_frame_equal(getattr(stored_run, name)[expected.columns], expected)


def test_absent_columns_are_null(stored_run):
    assert stored_run.counts[["weighted_hits", "weighted_false_alarms"]].count().tolist() == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("column", ["mean", "chance_level"])
def test_stored_counts_reproduce_summary(stored_run, recomputed_summary, column):
    summary = stored_run.summary
    assert set(summary[column][summary.metric == "f_measure"].notna()) == {True}
    np.testing.assert_allclose(summary[column], recomputed_summary[column], atol=1e-12)


@pytest.mark.slow
def test_report_of_stored_run_contains_advice(stored_run, tmp_path):
    assert "With up to 2 recordings" in write_report(stored_run, tmp_path / "report.html").read_text()


def test_summary_table_omits_chance_level_without_counts(stored_run, tmp_path):
    run = find_run(shutil.copytree(stored_run.home, tmp_path / "home"), "latest")
    schemas.COUNTS.get_path(run.path).unlink()
    _, table = build_summary_table(run.summary)
    assert set(table["novel chance"]) == {"-"}
