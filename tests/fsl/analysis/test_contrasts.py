import pandas as pd
import pytest

from fsl.analysis.contrasts import estimate_contrast


def test_contrast_pairs_episodes_by_number():
    scores = pd.DataFrame({"owl": [0.1, 0.9, 0.3, 0.5], "wren": [0.2, 0.8, 0.4, 0.6]})
    assert estimate_contrast([(1, scores), (-1, scores.drop(index=0))]).mean == pytest.approx(0)
