import html
import re

import pandas as pd
import pytest
import vl_convert
from hypothesis import given
from hypothesis import strategies as st

from dashboard.charts.abbreviation import abbreviate_labels
from dashboard.charts.classes import plot_class_scores, plot_confusion_matrix
from dashboard.charts.data import plot_clips_by_class, plot_timeline
from dashboard.charts.style import build_spec

PREFIX = 'Aves "Passeriformes" Turdidae Turdus merula, recorded at dawn: '
SUFFIXES = ["alarm", "song", "地鳴き"]
LABELS = [PREFIX + suffix for suffix in SUFFIXES]
ROWS = pd.DataFrame({"label": LABELS, "classes": "novel", "mean": 0.5, "low": 0, "high": 1, "chance_level": 0.1})
CHART_BUILDERS = {
    "scores": lambda: plot_class_scores(ROWS, metric="f_measure"),
    "confusion": lambda: plot_confusion_matrix(pd.DataFrame(0.5, LABELS, LABELS), base_class_count=1),
    "clips": lambda: plot_clips_by_class(ROWS.assign(clips=3)),
    "timeline": lambda: plot_timeline(ROWS.assign(start=0, end=1), seconds=10),
}


@given(st.sets(st.text("ab", min_size=15, max_size=60), min_size=2))
def test_abbreviations_are_unique(labels):
    abbreviations = abbreviate_labels(labels, 18)
    assert len({abbreviations.get(label, label) for label in labels}) == len(labels)


def test_abbreviation_keeps_difference_in_middle_of_label():
    labels = [f"{'x' * 40} {name} {'y' * 40}" for name in ("cat", "dog")]
    assert list(abbreviate_labels(labels, 18).values()) == ["xxxxxx…xxx cat yy…", "xxxxxx…xxx dog yy…"]


@pytest.mark.slow
@pytest.mark.parametrize("name", CHART_BUILDERS)
def test_svg_axis_distinguishes_labels_with_common_prefix(name):
    svg = vl_convert.vegalite_to_svg(build_spec(CHART_BUILDERS[name]()))
    texts = [html.unescape(text) for text in re.findall(r">(Aves[^<]*)</text>", svg)]
    assert {text.rpartition(" ")[2] for text in texts} == set(SUFFIXES)
    assert max(map(len, texts)) <= 30
