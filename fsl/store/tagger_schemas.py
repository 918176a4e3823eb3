"""The schemas of the tables of the method `tagger`. A `path` is that of a row of `recordings`."""

import pyarrow as pa

from fsl.config.tagger import TAGGER_METRICS
from fsl.store.schemas import INTEGER, REAL, TEXT, Table

_COUNT_COLUMNS = (
    *("annotation_count", "detection_count", "hit_count"),
    *("annotated_file_count", "detected_file_count", "hit_file_count", "scored_file_count"),
    "support_recordings",
)

TAGGER_COUNTS = Table(
    "tagger_counts",
    pa.schema(
        {
            "episode": INTEGER,
            "label": TEXT,
            **dict.fromkeys([*TAGGER_METRICS, "chance_level"], REAL),
            **dict.fromkeys(_COUNT_COLUMNS, INTEGER),
            "scored_seconds": REAL,
        }
    ),
    by_cell=True,
)
# The support is the first `annotation_count` annotations of `label` in each recording.
TAGGER_SUPPORT = Table(
    "tagger_support",
    pa.schema({"episode": INTEGER, "label": TEXT, "path": TEXT, "annotation_count": INTEGER}),
    by_cell=True,
)
TAGGER_DETECTIONS = Table(
    "tagger_detections",
    pa.schema({"episode": INTEGER, "label": TEXT, "path": TEXT, "start": REAL, "end": REAL, "score": REAL}),
    by_cell=True,
)
TAGGER_TABLES = (TAGGER_COUNTS, TAGGER_SUPPORT, TAGGER_DETECTIONS)
