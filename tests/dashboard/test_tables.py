import pandas as pd
import pytest

from dashboard.tables import build_advice, count_positive_clips, measure_cell_forgetting, select_distinct_errors
from tests.dashboard.browser import read_means


@pytest.mark.parametrize(("protocol", "support_size"), [("disjoint", 2), ("disjoint", 4), ("paper", 2), ("paper", 4)])
def test_advice_reports_score_of_selected_cell(finished_run, protocol, support_size):
    best = build_advice(finished_run, protocol, support_size).table.iloc[0]
    condition = {"Monophonic": "mono", "Polyphonic": "poly"}[best["Support set"]]
    cell = {"method": best.Method, "protocol": protocol, "n_support": support_size, "support": condition}
    assert [best["F-measure"]] == read_means(finished_run, classes="novel", stratum="all", **cell).tolist()


@pytest.mark.parametrize(("protocol", "support_size", "condition"), [("disjoint", 4, "mono"), ("paper", 2, "poly")])
def test_forgetting_uses_selected_cell(finished_run, protocol, support_size, condition):
    rows = measure_cell_forgetting(finished_run, protocol, support_size, condition)
    cell = {"method": "dfsl", "protocol": protocol, "n_support": support_size, "support": condition}
    (expected,) = read_means(finished_run, classes="base", stratum="all", **cell)
    assert rows.query("method == 'dfsl' and metric == 'f_measure'").after.item() == pytest.approx(expected)


def test_positive_clip_counts_count_each_clip_once(finished_run):
    clips = finished_run.clips.query("split == 'novel-test' and polyphony > 0")
    assert clips.polyphony.max() > 1
    counts = count_positive_clips(finished_run).query("stratum == 'polyphony'")
    assert counts.set_index("level").positive_clips.to_dict() == clips.polyphony.value_counts().to_dict()


def test_distinct_errors_keep_first_clip_per_soundscape():
    errors = pd.DataFrame({"clip_id": [11, 10, 20, 12], "error": ["miss", "miss", "miss", "false_alarm"]})
    clips = pd.DataFrame({"clip_id": [10, 11, 12, 20], "soundscape_id": [1, 1, 1, 2]})
    assert select_distinct_errors(errors, clips).clip_id.tolist() == [11, 20, 12]
