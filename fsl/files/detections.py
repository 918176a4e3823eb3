"""The output of `tag --csv` and `tag --json`."""

from pathlib import Path

import pandas as pd

from fsl.errors import ShotcallerError
from fsl.files.csv_export import unescape_formula
from fsl.files.text_decoding import read_text
from fsl.files.user_tables import COMMON_HEADINGS, Headings, read_table

DTYPES = {"file": "str", "label": "str", "start": "float64", "end": "float64", "score": "float64"}
HEADINGS: Headings = {
    "file": COMMON_HEADINGS["path"],
    **{name: COMMON_HEADINGS[name] for name in ("label", "start", "end")},
    "score": ("score", "confidence"),
}


def read_detections(path: Path) -> pd.DataFrame:
    """Return the columns file (as written, unresolved), label, start and end (in seconds) and score.

    An empty file has no detections, which is what `tag --json` writes when there are none.
    """
    if not path.is_file():
        raise ShotcallerError(f"The detections file {path} does not exist. Write it with tag --csv or tag --json.")
    rows = []
    if path.suffix.lower() == ".parquet" or read_text(path).strip():
        table = read_table(path, HEADINGS, list(DTYPES))
        for row in table.rows:
            texts = [table.require_text(row, column) for column in ("file", "label")]
            if table.delimiter:
                texts = [unescape_formula(text) for text in texts]
            rows.append((*texts, *table.require_interval(row), table.require_number(row, "score")))
    return pd.DataFrame(rows, columns=list(DTYPES)).astype(DTYPES)
