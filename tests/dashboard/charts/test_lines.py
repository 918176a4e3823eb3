import re

import pandas as pd
import pytest

from dashboard.charts.lines import plot_tagger_scores
from dashboard.charts.style import build_spec
from dashboard.images import render_svg

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tagger_svg():
    """The chart of a single class, which has no interval over classes."""
    rows = pd.DataFrame({"metric": ["file_f_measure", "event_f_measure"], "mean": [0.5, 0.2], "chance_level": 0.125})
    rows = rows.assign(method="tagger", protocol="disjoint", n_support=5, ci_low=float("nan"), ci_high=float("nan"))
    chart = plot_tagger_scores(rows.assign(episode_ci_low=0.4, episode_ci_high=0.6), metric="file_f_measure")
    return render_svg(build_spec(chart))


def test_tagger_chart_of_single_class_has_interval_over_episodes(tagger_svg):
    assert re.findall(r"File F: ([\d.]+); Interval from: ([\d.]+); Interval to: ([\d.]+)", tagger_svg) == [
        ("0.500", "0.400", "0.600")
    ]


def test_tagger_chart_marks_chance_level(tagger_svg):
    assert re.findall(r'Chance level: ([\d.]+)"[^>]*stroke-dasharray', tagger_svg) == ["0.125"]
