"""Properties of the default methods."""

import pytest
import torch

from fsl.methods.base import compute_class_margins


@pytest.fixture(scope="module")
def average_precisions(finished_run):
    rows = finished_run.summary.query("stratum == 'all' and metric == 'average_precision'")
    return rows.groupby(["classes", "method"])["mean"].mean()


def test_every_method_ranks_above_chance(finished_run, average_precisions):
    positives_per_class = finished_run.summary.query("stratum == 'all' and classes == 'novel'").n_positives.max() / 2
    query_count = sum(finished_run.record["clips"][split] for split in ("base-test", "novel-test"))
    assert average_precisions["novel"].min() > positives_per_class / query_count + 0.2


def test_only_dfsl_changes_base_scores(average_precisions):
    scores = average_precisions["base"]
    assert scores["prototype"] == scores["logistic"] == scores["calibrated"] != scores["dfsl"]


def test_class_margin_is_positive_only_for_maximum():
    assert compute_class_margins(torch.tensor([[1.0, 5], [3, 1], [2, 0]])).tolist() == [[-2, 4], [1, -4], [-1, -5]]
