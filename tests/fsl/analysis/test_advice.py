"""Advice and the summary table, on simulated detectors whose relation to the chance level is known."""

import json

import numpy as np
import pandas as pd
import pytest

from fsl.analysis.recommendation import recommend_configuration
from fsl.analysis.summary_table import build_summary_table
from fsl.evaluation.summary import summarize_counts
from fsl.runs import Run
from fsl.store import schemas
from tests.fsl.runs.builders import read_stored_record

# Positives among 1,000 clips. The chance levels are 0.18 overall, and 0.57 at polyphony 4.
STRATA = {("all", None): 100, ("polyphony", 1): 50, ("polyphony", 4): 400}
ALWAYS_POSITIVE, NEARLY_ALWAYS_POSITIVE, SELECTIVE, RANDOM = (1, 1), (1, 0.97), (0.3, 0.01), (0.05, 0.05)


def make_counts(hit_rate, false_alarm_rate):
    rows = pd.DataFrame(
        [
            (episode, label, stratum, level, positive_count)
            for episode in range(3)
            for label in "abc"
            for (stratum, level), positive_count in STRATA.items()
        ],
        columns=["episode", "label", "stratum", "level", "positives"],
    )
    negatives = 1_000 - rows.positives
    hits, false_alarms = (rows.positives * hit_rate).round(), (negatives * false_alarm_rate).round()
    rows = rows.assign(negatives=negatives, scored_positives=rows.positives, scored_negatives=negatives)
    rows = rows.assign(hits=hits, false_alarms=false_alarms, weighted_hits=hits, weighted_false_alarms=false_alarms)
    return rows.assign(classes="novel", average_precision=0.5, support_recordings=5)


def make_run(directory, **detectors):
    """Write a run in which each method in `detectors` has its pair of hit rate and false-alarm rate."""
    parts = []
    for method, rates in detectors.items():
        (directory / method).mkdir()
        counts = make_counts(*rates)
        schemas.COUNTS.write_rows(counts, directory / method)
        schemas.SUMMARY.write_rows(summarize_counts(counts), directory / method)
        cell = {"encoder": "logmel", "method": method, "protocol": "disjoint", "n_support": 5, "support": "mono"}
        parts.append((directory / method, cell))
    for table in (schemas.COUNTS, schemas.SUMMARY):
        table.concatenate_parts(parts, directory)
    (directory / "record.json").write_text(json.dumps(read_stored_record()))
    return Run(directory, home=directory)


@pytest.mark.parametrize("rates", [ALWAYS_POSITIVE, NEARLY_ALWAYS_POSITIVE, RANDOM])
def test_recommendation_is_empty_if_no_cell_exceeds_chance_level(tmp_path, rates):
    advice = recommend_configuration(make_run(tmp_path, prototype=rates, dfsl=RANDOM), 5)
    assert (advice.best, advice.safest) == (None, None)
    assert "nothing is recommended" in advice.sentences[0]


def test_safest_excludes_cell_at_chance_level(tmp_path):
    # The always-positive detector has the lower maximum regret: 0.17 overall, against 0.21 at polyphony 4.
    advice = recommend_configuration(make_run(tmp_path, prototype=ALWAYS_POSITIVE, dfsl=(0.22, 0.01)), 5)
    assert advice.safest["method"] == "dfsl"


def test_recommendation_lists_strata_at_chance_level(tmp_path):
    advice = recommend_configuration(make_run(tmp_path, dfsl=SELECTIVE), 5)
    assert advice.sentences[-1] == "It does not clearly beat chance at polyphony 4."


def test_best_excludes_cell_below_chance_level_in_expected_stratum(tmp_path):
    run = make_run(tmp_path, prototype=ALWAYS_POSITIVE, dfsl=SELECTIVE)
    assert recommend_configuration(run, 5, polyphony=1).best["method"] == "dfsl"
    assert recommend_configuration(run, 5, polyphony=4).best is None


def test_recommendation_reports_chance_level(tmp_path):
    advice = recommend_configuration(make_run(tmp_path, dfsl=SELECTIVE), 5)
    np.testing.assert_allclose(advice.chance_level, 0.2 / 1.1)
    assert "against a chance level of 0.18" in advice.sentences[0]


def test_summary_table_reports_chance_level(tmp_path):
    _, table = build_summary_table(make_run(tmp_path, dfsl=SELECTIVE).summary)
    assert table["novel chance"].tolist() == ["0.18"]
