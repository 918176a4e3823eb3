import itertools

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from dashboard.study_tables import GRID_COLUMNS, select_line_points

SWEPT_KEYS = ["encoders", "calibrated.ridge"]
VALUES = {
    "classes": ["novel", "base"],
    "encoder": ["logmel", "conv4"],
    "method": ["dfsl", "calibrated"],
    "protocol": ["disjoint"],
    "n_support": [5, 10],
    "support": ["mono", "any"],
    "test_clips": ["All", "Polyphony 1"],
    "calibrated.ridge": ["0.1", "1.0"],
}
ROWS = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES)).assign(
    encoders=lambda rows: rows.encoder
)


def select_points(x, series, index=0):
    return select_line_points(
        ROWS, x=x, series=series, swept_keys=SWEPT_KEYS, select_value=lambda _, items: items[index]
    )


@given(st.permutations([*GRID_COLUMNS, *SWEPT_KEYS]), st.sampled_from([0, -1]))
def test_each_pair_of_x_value_with_series_has_one_point(columns, index):
    x, series = columns[:2]
    points, _ = select_points(x, series, index)
    assert points[[x, series]].to_numpy().tolist() == ROWS[[x, series]].drop_duplicates().to_numpy().tolist()


def test_filters_omit_column_that_x_determines():
    _, filters = select_points("encoders", "method")
    assert filters.keys() == VALUES.keys() - {"encoder", "method"}
