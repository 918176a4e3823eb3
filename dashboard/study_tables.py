"""Selections from a study's summary, shared by the Studies page and the report."""

from collections.abc import Callable, Sequence

import pandas as pd

from fsl.config.study import format_value_text
from fsl.errors import ShotcallerError
from fsl.runs.study import Study

# The columns that identify a row of one metric, besides the swept keys. Earlier ones are filtered first.
GRID_COLUMNS = ("classes", "encoder", "method", "protocol", "n_support", "support", "test_clips")
ALL_CLIPS = "All"


def read_study_rows(study: Study) -> pd.DataFrame:
    """Return the summary, with swept values as text, and `test_clips`, which names the stratum and its level.

    The first rows have the defaults of the filters: novel classes, and all test clips.
    """
    summary = study.summary
    if summary.empty:
        return summary
    levels = summary.level.fillna(0).astype(int).astype(str)
    stratum_names = ("Polyphony " + levels).where(summary.stratum == "polyphony", levels + " dB SNR")
    rows = summary.assign(
        **{key: summary[key].astype(object).map(format_value_text) for key in study.swept_keys},
        test_clips=stratum_names.mask(summary.stratum == "all", ALL_CLIPS),
    )
    return rows.sort_values(["classes", "stratum"], ascending=[False, True], kind="stable")


def select_line_points(
    rows: pd.DataFrame,
    *,
    x: str,
    series: str,
    swept_keys: Sequence[str],
    select_value: Callable[[str, list[object]], object],
) -> tuple[pd.DataFrame, dict[str, object]]:
    """Filter `rows` until each pair of `x` and `series` has one, and return those rows and the filters.

    A column that the pair determines is not filtered, as `encoder` is not when `x` is the swept key `encoders`.

    Args:
        rows: The rows of one metric, from `read_study_rows`.
        x: The column on the x axis.
        series: The column with a line for each value.
        swept_keys: The study's swept keys.
        select_value: Returns one of a column's values, given its name and those values.
    """
    filters = {}
    for column in (*GRID_COLUMNS, *swept_keys):
        values = rows[column].unique().tolist()
        if column in (x, series):
            continue
        # Base and novel rows are never on one chart, even if each line has only one kind.
        if (len(values) > 1 and column == "classes") or rows.groupby([x, series])[column].nunique().max() > 1:
            filters[column] = select_value(column, values)
            rows = rows[rows[column] == filters[column]]
        elif len(values) == 1:
            filters[column] = values[0]
    return rows, filters


def build_member_table(study: Study) -> pd.DataFrame:
    """Return a row for each planned run: its swept values, seed and fold, and its id or error."""
    return pd.DataFrame(
        {
            **{key: format_value_text(value) for key, value in member["values"].items()},
            "seed": member["seed"],
            "fold": member["fold"],
            "run": member["run"] or f"failed: {member['error']}",
        }
        for member in study.record["members"]
    )


def read_config_text(study: Study) -> str:
    """Return the TOML text that reproduces `study`."""
    try:
        return study.config_path.read_text(encoding="utf-8")
    except OSError, UnicodeDecodeError:
        raise ShotcallerError(f"The study {study.id} has a missing or damaged {study.config_path.name}.") from None
