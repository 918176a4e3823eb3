"""Grouping decoded files into recordings, by their names and the fingerprints in their banks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fsl.audio.fingerprints import FINGERPRINT_DTYPE
from fsl.sources.decoded_cache import FINGERPRINTS
from fsl.sources.grouping import infer_recording_groups


def infer_recordings(files: pd.DataFrame, bank_directories: Sequence[Path]) -> pd.DataFrame:
    """Return a table of `path`, `inferred_recording`, `grouped_by` and `duplicate_group`, with one row per path."""
    files = files.drop_duplicates(["path", "label"], ignore_index=True)
    by_hash = FINGERPRINTS.read_rows(*bank_directories).drop_duplicates("sha256").set_index("sha256").fingerprint
    fingerprints = np.frombuffer(b"".join(by_hash[files.sha256]), FINGERPRINT_DTYPE).reshape(len(files), -1)
    groups = infer_recording_groups(files.path, files.label, fingerprints)
    # Each annotated file is a separate recording, except from its duplicates: files of one site share a background.
    is_separate = files.start.notna() & groups.grouped_by.str.contains("background|continuation", na=False)
    groups.loc[is_separate, "recording"] = groups.duplicate_group + " (annotated)"
    has_duplicate = files.path.groupby(groups.duplicate_group).transform("nunique") > 1
    groups.loc[is_separate, "grouped_by"] = None
    groups.loc[is_separate & has_duplicate, "grouped_by"] = "duplicate"
    return groups.rename(columns={"recording": "inferred_recording"}).assign(path=files.path).drop_duplicates("path")
