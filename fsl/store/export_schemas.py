"""The schemas of the exported tables that join by `clip_id`. docs/export.md explains each."""

import pyarrow as pa

from fsl.store.schemas import BOOLEAN, ID, INTEGER, REAL, TEXT, Table

_DETECTOR_KEY = {"protocol": TEXT, "support": TEXT, "n_support": INTEGER, "episode": INTEGER, "label": TEXT}

EMBEDDINGS = Table("embeddings", pa.schema({"clip_id": ID, "embedding": pa.list_(pa.float32())}))
SUPPORT_DRAWS = Table("support", pa.schema({**_DETECTOR_KEY, "clip_id": ID, "rank": INTEGER, "recording": TEXT}))
SCORES = Table(
    "scores",
    pa.schema(
        {
            "encoder": TEXT,
            "method": TEXT,
            **_DETECTOR_KEY,
            "classes": TEXT,
            "clip_id": ID,
            "score": REAL,
            "target": BOOLEAN,
            "is_scored": BOOLEAN,
            "sample_weight": REAL,
        }
    ),
)
