import pandas as pd
import pytest
import vl_convert

from dashboard.charts.style import build_spec
from dashboard.review.charts import plot_counts_by_time


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edges", "expected_text"),
    [([0.0, 600.0, 1_200.0], "(minutes)"), (pd.date_range("2024-05-01 05:00Z", periods=3, freq="h"), ">06 AM<")],
)
def test_time_axis_has_readable_unit(edges, expected_text):
    counts = pd.DataFrame({"start": edges[:-1], "end": edges[1:], "confirmed": 1, "unsure": 0, "unreviewed": 2})
    assert expected_text in vl_convert.vegalite_to_svg(build_spec(plot_counts_by_time(counts)))
