import pandas as pd
import pytest

from benchmarks.realism import rescale_to_prevalence


@pytest.mark.parametrize(("prevalence", "expected"), [(0.1, 160 / 270), (0.01, 16 / 117)])
def test_f_measure_is_rescaled_to_prevalence(prevalence, expected):
    counts = pd.DataFrame({"episode": [0], "label": "a", "positives": 100, "negatives": 900.0}).assign(
        scored_positives=100,
        scored_negatives=900,
        hits=80,
        false_alarms=90,
        weighted_hits=80.0,
        weighted_false_alarms=90.0,
    )
    assert rescale_to_prevalence(counts, pd.Series({"a": prevalence})).loc[0, "a"] == pytest.approx(expected)
