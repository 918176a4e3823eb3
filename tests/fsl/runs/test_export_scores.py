import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score, f1_score

from fsl.errors import ShotcallerError
from fsl.runs import Run, find_run
from fsl.runs.score_selection import select_scores
from fsl.store import schemas
from fsl.store.sharded_array import ShardedArray

CELL_OPTIONS = ["--only", "scores", "--n-support", 2, "--support", "poly"]
CELL_QUERY = "n_support == 2 and support == 'poly'"


@pytest.fixture(scope="module")
def export_directory(finished_run, run_export):
    return run_export(finished_run, *CELL_OPTIONS, "--only", "embeddings", "--only", "support")


@pytest.fixture(scope="module")
def scores(export_directory):
    return pd.read_parquet(export_directory / "scores.parquet")


@pytest.mark.parametrize("metric", ["f_measure", "average_precision"])
def test_scikit_learn_reproduces_summary_from_scores(finished_run, scores, metric):
    def compute_metric(rows):
        if metric == "f_measure":
            return f1_score(rows.target, rows.score > 0.5, sample_weight=rows.sample_weight)
        return average_precision_score(rows.target, rows.score, sample_weight=rows.sample_weight)

    keys = ["method", "protocol", "classes"]
    by_episode = scores[scores.is_scored].groupby([*keys, "label", "episode"]).apply(compute_metric)
    actual = by_episode.groupby([*keys, "label"]).mean().groupby(keys).mean()
    summary = finished_run.summary.query(f"{CELL_QUERY} and stratum == 'all' and metric == @metric")
    assert len(actual) == 4 * len(finished_run.experiment.methods)
    pd.testing.assert_series_equal(actual, summary.set_index(keys)["mean"].sort_index(), check_names=False, atol=1e-9)


def test_targets_equal_exported_labels(export_directory, scores):
    labels = pd.read_parquet(export_directory / "clips.parquet").query("split in ['base-test', 'novel-test']")
    positives = scores[scores.target]
    assert set(zip(positives.clip_id, positives.label, strict=True)) == set(
        zip(labels.clip_id, labels.label, strict=True)
    )


def test_support_clips_join_to_unscored_positives(export_directory, scores):
    support = pd.read_parquet(export_directory / "support.parquet").query(CELL_QUERY)
    joined = support.merge(scores[scores.method == "prototype"])
    assert len(joined) == len(support) == 2 * 4 * 2 * 2
    assert (joined.target & ~joined.is_scored).all()


def test_estimated_row_count_is_exact(finished_run, scores):
    selection = select_scores(finished_run, finished_run.clips, {"n_support": [2], "support": ["poly"]})
    assert selection.row_count == len(scores)


def test_selected_rows_equal_those_of_full_export(finished_run, run_export, scores):
    options = ["--method", "logistic", "--episode", 1, "--episode", "3-3", "--split", "novel-test"]
    actual = pd.read_parquet(run_export(finished_run, *CELL_OPTIONS, *options) / "scores.parquet")
    is_selected = (scores.method == "logistic") & (scores.episode.isin([1, 3]) | (scores.classes == "base"))
    clip_ids = finished_run.clips.query("split == 'novel-test'").clip_id
    expected = scores[is_selected & scores.clip_id.isin(clip_ids)].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5)


def test_embeddings_equal_stored_embeddings(finished_run, export_directory):
    table = pq.read_table(export_directory / "embeddings.parquet")
    shard_names = finished_run.record["models"]["logmel"]["embeddings"]
    expected = ShardedArray([finished_run.home / "store" / name for name in shard_names])
    assert table.schema.types == [pa.int64(), pa.list_(pa.float32())]
    assert table["clip_id"].to_pylist() == finished_run.clips.clip_id.tolist()
    np.testing.assert_array_equal(
        np.stack(table["embedding"].to_numpy()), expected.take_rows(table["clip_id"].to_numpy())
    )


def test_clip_index_marks_the_scored_clips(export_directory, scores):
    clip_index = pd.read_csv(export_directory / "clip_index.csv")
    assert clip_index.clip_id[clip_index.is_query].tolist() == sorted(set(scores.clip_id))


def test_support_csv_equals_parquet(export_directory):
    expected = pd.read_parquet(export_directory / "support.parquet")
    pd.testing.assert_frame_equal(pd.read_csv(export_directory / "support.csv"), expected, check_dtype=False)


def test_dataset_only_run_exports_the_draws_of_a_full_run(dataset_run, run_export, export_directory):
    actual = pd.read_parquet(run_export(dataset_run, "--only", "support") / "support.parquet")
    pd.testing.assert_frame_equal(actual, pd.read_parquet(export_directory / "support.parquet"))


def test_oversized_selection_is_refused(finished_run, run_export, monkeypatch):
    monkeypatch.setattr("fsl.runs.score_selection.MAX_SCORE_ROWS", 1_000)
    with pytest.raises(ShotcallerError, match=r"limit is 1,000\.\nSelect fewer"):
        run_export(finished_run, "--only", "scores")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--only scores --method prototyp", "Did you mean 'prototype'"),
        ("--only scores --n-support 9", "no cell with n_support '9'"),
        ("--only scores --episode 2-4", "no episode 4. Choose from 0 to 3"),
        ("--only scores --episode 3-1", "increasing range"),
        ("--only scores --split base-train", "None of the selected clips is a test query"),
        ("--only embeddings --encoder pann", "no encoder 'pann'"),
        ("--method prototype", "--method needs --only scores"),
    ],
)
def test_invalid_selection_error_names_the_cause(finished_run, run_export, options, message):
    with pytest.raises(ShotcallerError, match=message):
        run_export(finished_run, *options.split())


@pytest.mark.parametrize("kind", ["scores", "embeddings"])
def test_dataset_only_run_has_no_model_output(dataset_run, run_export, kind):
    with pytest.raises(ShotcallerError, match=f"has no {kind}"):
        run_export(dataset_run, "--only", kind)


@pytest.mark.parametrize("kind", ["scores", "embeddings"])
def test_export_without_artifacts_names_the_home(finished_run, run_export, tmp_path, kind):
    with pytest.raises(ShotcallerError, match="not in the home"):
        run_export(Run(finished_run.path, tmp_path), "--only", kind)


def test_scores_of_other_artifacts_are_refused(finished_run, run_export, tmp_path):
    run = find_run(finished_run.home, str(shutil.copytree(finished_run.path, tmp_path / "run")))
    record_path = run.path / "record.json"
    record_path.write_text(record_path.read_text().replace('"evaluation/', '"evaluation/other'))
    with pytest.raises(ShotcallerError, match="have changed"):
        run_export(run, "--only", "scores")


def test_area_under_precision_recall_curve_approximates_average_precision(finished_run):
    keys = [*schemas.CELL, "classes"]
    areas = finished_run.precision_recall.groupby(keys).precision.mean()
    summary = finished_run.summary.query("stratum == 'all' and metric == 'average_precision'")
    pd.testing.assert_series_equal(areas, summary.set_index(keys)["mean"].sort_index(), check_names=False, atol=0.02)
