import numpy as np
import pandas as pd

from fsl.analysis.summary_table import format_aligned_table


def test_aligned_table_formats_missing_value_as_dash():
    assert format_aligned_table(pd.DataFrame({"low": [0.5, np.nan]})).splitlines() == ["low", "0.5", "-"]
