import numpy as np
import pandas as pd
import pytest

from fsl.errors import ShotcallerError
from fsl.files.key_checks import match_keys, require_finite

EXPECTED_KEYS = pd.DataFrame({"label": list("aabbc"), "clip_id": [1, 2, 1, 2, 3]})


@pytest.mark.parametrize("seed", range(5))
def test_match_keys_inverts_any_permutation(seed):
    shuffled = EXPECTED_KEYS.sample(frac=1, random_state=seed).assign(score=0.5)
    rows = match_keys(shuffled, EXPECTED_KEYS, file_name="scores.csv")
    pd.testing.assert_frame_equal(shuffled.iloc[rows, :2], EXPECTED_KEYS)


@pytest.mark.parametrize(
    ("actual_keys", "message"),
    [
        (EXPECTED_KEYS[:1], r"4 missing keys \(label=a clip_id=2, label=b clip_id=1, label=b clip_id=2, \.\.\.\)"),
        (EXPECTED_KEYS[:0], "5 missing keys"),
        (EXPECTED_KEYS.iloc[[0, 1, 2, 3, 4, 4, 4]], r"has 1 duplicate key \(label=c clip_id=3\)\.$"),
        (EXPECTED_KEYS.replace({"c": "d"}), r"1 missing key .*; 1 unknown key \(label=d clip_id=3\)"),
        (EXPECTED_KEYS[["label"]], "has no column clip_id"),
    ],
)
def test_match_keys_reports_invalid_keys(actual_keys, message):
    with pytest.raises(ShotcallerError, match=message):
        match_keys(actual_keys, EXPECTED_KEYS, file_name="scores.csv")


@pytest.mark.parametrize("row_shape", [(), (3,)])
def test_require_finite_reports_rows(row_shape):
    values = np.zeros((5, *row_shape))
    values[1], values[4] = np.nan, np.inf
    with pytest.raises(ShotcallerError, match=r"non-finite .* in 2 rows \(label=a clip_id=2, label=c clip_id=3\)"):
        require_finite(values, EXPECTED_KEYS, file_name="scores.csv")
