"""Marking the methods that use unlabelled audio, in any table with a column of methods."""

import pandas as pd

from fsl.config.method_registry import METHODS, format_method_name, get_method_info
from fsl.config.tagger import TAGGER

METHOD_COLUMNS = ("method", "Method")
# The inverse of `format_method_name`, for tables that were already formatted for the console.
METHODS_BY_DISPLAY_NAME = {format_method_name(name): name for name in (*METHODS, TAGGER)}


def format_methods(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the display name of each method, in its cells or as a column's heading."""
    columns = {column: table[column].map(format_method_name) for column in METHOD_COLUMNS if column in table}
    return table.assign(**columns).rename(columns={name: format_method_name(name) for name in METHODS})


def flag_methods(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` for a CSV file: methods have their plain names, and the column `uses_unlabelled_audio`."""
    for column in METHOD_COLUMNS:
        if column in table:
            names = table[column].replace(METHODS_BY_DISPLAY_NAME)
            flags = [get_method_info(name).uses_unlabelled_audio for name in names]
            return table.assign(**{column: names}, uses_unlabelled_audio=flags)
    return format_methods(table)
