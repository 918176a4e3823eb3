import shutil

import numpy as np
import pandas as pd
import pytest

from fsl.errors import ShotcallerError
from fsl.store import schemas
from tests.helpers import get_computed_counts, make_tiny_overrides, run_pipeline_in_process

pytestmark = pytest.mark.slow

OVERRIDES = [
    "methods=base,prototype,logistic,retrain",
    "retrain.steps=[5]",
    "support={sizes=[2], conditions=['poly']}",
    "evaluation.sessions=2",
]
KEYS = [*schemas.CELL, "classes", "metric"]


@pytest.fixture(scope="module")
def session_run(finished_run, sounds, tmp_path_factory):
    """Four base classes, then two sessions of one class. A support clip has both novel classes."""
    home = shutil.copytree(finished_run.home, tmp_path_factory.mktemp("sessions") / "home")
    return run_pipeline_in_process(home, make_tiny_overrides(sounds, *OVERRIDES))


def select_rows(table, query):
    return table.query(f"stratum == 'all' and {query}")


@pytest.mark.parametrize("method", ["prototype", "retrain"])
def test_label_space_grows_by_one_group_per_session(session_run, method):
    rows = select_rows(session_run.sessions, f"method == '{method}' and metric == 'f_measure'")
    assert rows.groupby("classes").n_classes.agg(list).to_dict() == {"all": [4, 5, 6], "base": [4] * 3, "novel": [1, 2]}


def test_last_session_equals_summary(session_run):
    last_session = session_run.sessions.query("session == 2 and classes != 'all' and metric != 'accuracy'")
    pd.testing.assert_frame_equal(last_session.drop(columns="session").reset_index(drop=True), session_run.summary)


def test_session_counts_the_labels_of_clips_without_later_classes(session_run):
    labels = session_run.contents.query("labelled").merge(session_run.clips).query("split.str.endswith('test')")
    last_sessions = labels.merge(session_run.session_classes).groupby("clip_id").session.transform("max")
    rows = select_rows(session_run.sessions, "method == 'prototype' and classes == 'all' and metric == 'recall'")
    assert rows.n_positives.tolist() == [(last_sessions <= session).sum() for session in range(3)]


@pytest.mark.parametrize("method", ["prototype", "retrain"])
def test_session_zero_scores_the_base_classifier(session_run, method):
    rows = select_rows(session_run.sessions, "session == 0 and classes == 'base'").groupby("method")["mean"].agg(list)
    assert rows[method] == rows["base"]


def test_all_classes_score_is_the_mean_over_base_and_novel_classes(session_run):
    rows = select_rows(session_run.sessions, "method != 'base'")
    totals = (
        (rows["mean"] * rows.n_classes).groupby([rows.classes == "all", rows.method, rows.metric, rows.session]).sum()
    )
    np.testing.assert_allclose(totals[True], totals[False])


def test_base_accuracy_never_rises_when_fixed_detectors_gain_competitors(session_run):
    rows = select_rows(session_run.sessions, "method == 'prototype' and classes == 'base' and metric == 'accuracy'")
    accuracies = rows["mean"].tolist()
    assert accuracies == sorted(accuracies, reverse=True)
    assert accuracies[0] > 0.5


@pytest.mark.parametrize(
    ("statistic", "aggregate"),
    [("average", "mean"), ("performance_drop", lambda means: means.iloc[0] - means.iloc[-1])],
)
def test_statistic_matches_session_means(session_run, statistic, aggregate):
    expected = select_rows(session_run.sessions, "session >= 0").groupby(KEYS)["mean"].agg(aggregate)
    actual = session_run.session_statistics.query("statistic == @statistic").set_index(KEYS)["mean"].sort_index()
    pd.testing.assert_series_equal(actual, expected)


def test_changing_session_count_recomputes_only_sessions(session_run, sounds):
    run = run_pipeline_in_process(session_run.home, make_tiny_overrides(sounds, *OVERRIDES, "evaluation.sessions=1"))
    assert get_computed_counts(run) == {"sessions": 4, "results": 1}


def test_unequal_groups_are_refused_before_planning(sounds, tmp_path):
    with pytest.raises(ShotcallerError, match="does not divide the 2 novel test classes"):
        run_pipeline_in_process(tmp_path, make_tiny_overrides(sounds, "evaluation.sessions=3"))
    assert not (tmp_path / "store/plan").exists()


def test_run_without_sessions_has_empty_table_with_columns(finished_run, session_run):
    pd.testing.assert_frame_equal(finished_run.sessions, session_run.sessions.iloc[:0], check_dtype=False)
