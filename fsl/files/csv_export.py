"""CSV export with spreadsheet formula escaping."""

import codecs
import re
from collections.abc import Sequence

import pandas as pd

# Text that already has apostrophes before a formula gets one more, so that the escape is reversible.
FORMULA_START = r"^(?='*(?:\s*[=+\-@]|[\t\r]))"


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `format_csv` put before `text`, if there is one."""
    return text[1:] if text.startswith("'") and re.match(FORMULA_START, text) else text


def format_csv(table: pd.DataFrame, cautions: Sequence[str] = ()) -> bytes:
    """Return `table` as UTF-8 CSV, with an apostrophe before text that a spreadsheet would evaluate as a formula.

    `cautions`, a run's warnings, are added as the column `caution`, because a table is often shared without its run.
    """
    table = table.assign(caution=" ".join(cautions)) if cautions else table
    text_columns = table.select_dtypes(include=["str", "object"]).columns
    escaped_table = table.assign(
        **{name: table[name].astype("str").str.replace(FORMULA_START, "'", regex=True) for name in text_columns}
    )
    text: str = escaped_table.to_csv(index=False, lineterminator="\n")
    return text.encode()


def format_spreadsheet_csv(table: pd.DataFrame, cautions: Sequence[str] = ()) -> bytes:
    """As `format_csv`, with a byte order mark. Without one, Excel decodes the file in the system's legacy code page."""
    return codecs.BOM_UTF8 + format_csv(table, cautions)
