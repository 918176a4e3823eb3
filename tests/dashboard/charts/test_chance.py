"""Every chart of F-measure marks the chance level. The marks are read from the compiled SVG."""

import re

import pytest
import vl_convert

from dashboard.charts import classes, lines, runs, scores
from dashboard.charts.style import build_spec
from tests.fsl.analysis.test_advice import SELECTIVE, make_run

CHART_BUILDERS = {
    "stratum": lambda rows, metric: scores.plot_scores_by_stratum(
        rows.assign(positive_clips=9), series="support", stratum="polyphony", metric=metric, score_limit=1
    ),
    "size": lambda rows, metric: lines.plot_scores_by_size(rows, metric=metric, score_limit=1),
    "sessions": lambda rows, metric: lines.plot_scores_by_session(rows.assign(session=1), metric=metric),
    "study": lambda rows, metric: lines.plot_study_scores(rows, x="n_support", series="method", metric=metric),
    "bars": lambda rows, metric: scores.plot_base_and_novel_scores(rows, category="method", metric=metric),
    "cost": lambda rows, metric: scores.plot_score_against_cost(
        rows.assign(milliseconds=2), metric=metric, score_limit=1
    ),
    "classes": lambda rows, metric: classes.plot_class_scores(
        rows.assign(label="a", low=0, high=1, positives=9), metric=metric
    ),
    "nights": lambda rows, _: runs.plot_nightly_trend(rows.assign(date="2027-01-01", score=0.4, run="a", flagged="")),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHART_BUILDERS)
@pytest.mark.parametrize(("metric", "expected"), [("f_measure", ["0.571"]), ("recall", [])])
def test_chart_marks_chance_level_for_f_measure_only(tmp_path, name, metric, expected):
    rows = make_run(tmp_path, dfsl=SELECTIVE).summary.query("level == 4 and metric == @metric")
    svg = vl_convert.vegalite_to_svg(build_spec(CHART_BUILDERS[name](rows, metric)))
    assert re.findall(r'Chance level: ([\d.]+)"[^>]*stroke-dasharray', svg) == expected
