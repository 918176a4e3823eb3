"""The schemas of the tables that some runs lack: precision-recall curves and incremental sessions."""

import pandas as pd
import pyarrow as pa

from fsl.store.schemas import ANNOTATIONS, CELL, INTEGER, REAL, RECORDINGS, SUMMARY, TEXT, Table
from fsl.store.tagger_schemas import TAGGER_TABLES

PRECISION_RECALL = Table(
    "precision_recall",
    pa.schema(
        {"classes": TEXT, "recall": REAL, "precision": REAL, "ci_low": REAL, "ci_high": REAL, "prevalence": REAL}
    ),
    by_cell=True,
)
SESSIONS = Table("sessions", SUMMARY.schema.append(pa.field("session", INTEGER)), by_cell=True)
SESSION_STATISTICS = Table(
    "session_statistics",
    pa.schema(
        {
            "classes": TEXT,
            "metric": TEXT,
            "statistic": TEXT,
            "mean": REAL,
            "ci_low": REAL,
            "ci_high": REAL,
            "episode_ci_low": REAL,
            "episode_ci_high": REAL,
            "first_session": INTEGER,
            "last_session": INTEGER,
        }
    ),
    by_cell=True,
)
SESSION_CLASSES = Table("session_classes", pa.schema({"session": INTEGER, "label": TEXT}))

OPTIONAL_RUN_TABLES = {
    table.name: table
    for table in (
        *(PRECISION_RECALL, SESSIONS, SESSION_STATISTICS, SESSION_CLASSES),
        *(RECORDINGS, ANNOTATIONS, *TAGGER_TABLES),
    )
}


def create_empty_frame(table: Table) -> pd.DataFrame:
    """Return a DataFrame with no rows, and the columns that `table` has in a run."""
    return pa.schema([*(CELL.items() if table.by_cell else ()), *table.schema]).empty_table().to_pandas()
