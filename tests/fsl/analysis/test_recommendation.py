import numpy as np
import pytest

from fsl.analysis.recommendation import (
    CONFIGURATION_COLUMNS,
    MIN_MARGIN_OVER_CHANCE,
    compute_selection_bias,
    recommend_configuration,
)
from fsl.errors import ShotcallerError
from tests.helpers import run_cli


@pytest.fixture(scope="module")
def eligible_rows(finished_run):
    """The novel F-measure rows of the configurations that exceed the chance level overall."""
    rows = finished_run.summary.query("protocol == 'disjoint' and classes == 'novel' and metric == 'f_measure'")
    rows = rows.assign(margin=rows.episode_ci_low - rows.chance_level)
    overall_margins = rows.margin.where(rows.stratum == "all").groupby([rows.method, rows.n_support, rows.support])
    return rows[overall_margins.transform("max") >= MIN_MARGIN_OVER_CHANCE]


@pytest.mark.parametrize(
    ("budget", "conditions", "stratum_query"),
    [(2, {}, "stratum == 'all'"), (9, {"snr": -9}, "level == -5"), (4, {"polyphony": 2}, "level == 2")],
)
def test_best_maximizes_f_measure_within_budget(finished_run, eligible_rows, budget, conditions, stratum_query):
    rows = eligible_rows.query(f"n_support <= {budget} and margin >= {MIN_MARGIN_OVER_CHANCE} and {stratum_query}")
    expected = rows.sort_values("mean").iloc[-1][CONFIGURATION_COLUMNS].to_dict()
    assert recommend_configuration(finished_run, budget, **conditions).best == expected


def test_safest_minimizes_maximum_regret(finished_run, eligible_rows):
    strata = ["stratum", eligible_rows.level.fillna(0)]
    scores = eligible_rows.pivot_table(index=CONFIGURATION_COLUMNS, columns=strata, values="mean")
    expected = (scores.max() - scores).max(axis=1).idxmin()
    assert tuple(recommend_configuration(finished_run, 4).safest.values()) == expected


def test_insufficient_budget_error_reports_minimum(finished_run):
    with pytest.raises(ShotcallerError, match=r"budget=1.*take 2 recordings"):
        recommend_configuration(finished_run, 1)


def test_advise_command_prints_recommendation(finished_run):
    assert "With up to 5 recordings" in run_cli("advise", finished_run.path).stdout


def test_held_out_score_of_equal_configurations_is_unbiased():
    trials = np.random.default_rng(0).normal(0.4, 0.1, (2_000, 8, 6))
    best_scores = trials.mean(axis=1).max(axis=1)
    assert best_scores.mean() > 0.44
    assert np.mean(best_scores - list(map(compute_selection_bias, trials))) == pytest.approx(0.4, abs=0.005)


def test_dominant_configuration_has_no_selection_bias():
    assert compute_selection_bias(np.array([[0.5, 0.4], [0.3, 0.1], [0.9, 0.8]])) == 0
