"""Counting a class's detections by time and by file."""

import os
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fsl.tagging.review.recordings import Recording

STATUSES = ["confirmed", "unsure", "unreviewed"]
MAX_BIN_COUNT = 60
BIN_SECONDS = (0.02, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1_800, 3_600, 10_800, 21_600, 43_200, 86_400)
# AudioMoth, Song Meter and other recorders put the start time in the name, as in 20240501_053000.WAV.
TIMESTAMP_PATTERN = re.compile(r"(?<!\d)((?:19|20)\d{6})[_T$-]?(\d{6})(?!\d)")


def format_file_names(recordings: Mapping[str, Recording]) -> dict[str, str]:
    """Return each recording's path below the directory that holds them all, by id. Invalid UTF-8 is replaced."""
    paths = {recording_id: recording.path.absolute() for recording_id, recording in recordings.items()}
    root = os.path.commonpath([path.parent for path in paths.values()])
    return {key: os.fsencode(path.relative_to(root)).decode(errors="replace") for key, path in paths.items()}


def count_by_file(detections: pd.DataFrame, recordings: Mapping[str, Recording]) -> pd.DataFrame:
    """Return a row for each recording, with most detections first: file, seconds, and a count for each status."""
    counts = pd.crosstab(detections.recording_id, detections.status).reindex(
        index=list(recordings), columns=STATUSES, fill_value=0
    )
    table = pd.DataFrame(
        {
            "file": list(format_file_names(recordings).values()),
            "seconds": [round(recording.seconds, 3) for recording in recordings.values()],
            **{status: counts[status].to_numpy(dtype=int) for status in STATUSES},
        }
    )
    return table.iloc[np.argsort(-table[STATUSES].sum(axis=1).to_numpy(), kind="stable")]


def count_by_time(detections: pd.DataFrame, recordings: Mapping[str, Recording]) -> pd.DataFrame:
    """Return a row for each bin of time: start, end, and a count for each status.

    If every file's name has a start time, start and end are timestamps of the recorders' clock, labelled as UTC.
    Otherwise they are seconds, with the files placed end to end.
    """
    durations = pd.Series({key: recording.seconds for key, recording in recordings.items()})
    timestamps = pd.Series({key: _parse_timestamp(recording.path.name) for key, recording in recordings.items()})
    has_timestamps = bool(timestamps.notna().all())
    offsets = timestamps.map(pd.Timestamp.timestamp) if has_timestamps else durations.cumsum() - durations
    first, last = offsets.min(), (offsets + durations).max()
    min_width = (last - first) / MAX_BIN_COUNT
    width = next((seconds for seconds in BIN_SECONDS if seconds >= min_width), np.ceil(min_width / 86_400) * 86_400)
    edges = width * np.arange(first // width, last // width + 2)
    times = detections.start + offsets[detections.recording_id].to_numpy()
    counts = {status: np.histogram(times[detections.status == status], edges)[0] for status in STATUSES}
    bounds = pd.to_datetime(edges, unit="s", utc=True) if has_timestamps else edges.round(3)
    return pd.DataFrame({"start": bounds[:-1], "end": bounds[1:], **counts})


def _parse_timestamp(file_name: str) -> pd.Timestamp | None:
    match = TIMESTAMP_PATTERN.search(file_name)
    return pd.to_datetime(match[1] + match[2], format="%Y%m%d%H%M%S", utc=True, errors="coerce") if match else None
