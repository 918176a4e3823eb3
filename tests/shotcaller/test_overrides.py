import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError
from shotcaller.overrides import format_overrides

SCALARS = st.text() | st.booleans() | st.integers() | st.floats(allow_nan=False)
VALUES = st.recursive(SCALARS, lambda children: st.lists(children) | st.dictionaries(st.text(), children), max_leaves=5)


@pytest.mark.slow
@given(VALUES)
def test_value_round_trips_through_toml(value):
    (override,) = format_overrides({"key": value})
    assert tomllib.loads(override) == {"key": value}


@pytest.mark.parametrize("sizes", [[2, 3], (2, 3), range(2, 4), np.array([2, 3]), [np.int64(2), np.int64(3)]])
def test_integer_sequence_sets_list(sizes):
    assert list(load_experiment("demo", format_overrides({"support.sizes": sizes})).support.sizes) == [2, 3]


def test_path_with_newline_stays_one_override(tmp_path):
    source_root = Path(tmp_path, 'a "b"\nseed=7')
    assert load_experiment("folder", format_overrides({"source.root": source_root})).source.root == source_root


@pytest.mark.parametrize(
    ("overrides", "message"), [({"seed": None}, r"\['seed'\] contains None"), (["seed=1"], "dict")]
)
def test_unsupported_overrides_are_rejected(overrides, message):
    with pytest.raises(ShotcallerError, match=message):
        format_overrides(overrides)
