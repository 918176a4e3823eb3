"""Cutting clips around events, and labelling them from the plan alone."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fsl.mixing.plan import CLIP_IDS_PER_SOUNDSCAPE, get_soundscape_seconds

CLIP_SECONDS = 1.0
# A renderer's event can run a little past its planned end, and resampling spreads it further.
BLEED_SECONDS = 0.002


def build_centered_windows(events: pd.DataFrame, split: str, clip_seconds: float = CLIP_SECONDS) -> pd.DataFrame:
    """Return a window of `split` centred on each of `events`, clamped to its soundscape, without duplicates."""
    center_seconds = events.onset + events.source_seconds * events.stretch / 2
    start = (center_seconds - clip_seconds / 2).clip(0, get_soundscape_seconds(clip_seconds) - clip_seconds)
    # Hundredths of a clip, as in the published tables.
    start = (start / clip_seconds).round(2) * clip_seconds
    windows = pd.DataFrame(
        {
            "clip_id": events.soundscape_id * CLIP_IDS_PER_SOUNDSCAPE + events.event,
            "soundscape_id": events.soundscape_id,
            "split": split,
            "start": start,
            "seconds": clip_seconds,
            "use": "both",
        }
    )
    return windows.drop_duplicates(["soundscape_id", "start"], ignore_index=True)


def is_labelled(overlap_seconds: ArrayLike, clip_seconds: ArrayLike, event_seconds: ArrayLike) -> NDArray[np.bool_]:
    """Apply the paper's rule: a clip has an event's label if they overlap for over half the duration of either."""
    return np.asarray(np.greater(overlap_seconds, np.minimum(clip_seconds, event_seconds) / 2))


def label_windows(windows: pd.DataFrame, events: pd.DataFrame, catalog: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each event that overlaps each window, with its `recording` and whether it is `labelled`."""
    recordings = catalog.drop_duplicates("source_id").set_index("source_id").recording
    pairs = windows[["clip_id", "soundscape_id", "start", "seconds"]].merge(events, on="soundscape_id")
    event_seconds = pairs.source_seconds * pairs.stretch
    overlap_seconds = np.minimum(pairs.start + pairs.seconds, pairs.onset + event_seconds) - np.maximum(
        pairs.start, pairs.onset
    )
    pairs["labelled"] = is_labelled(overlap_seconds, pairs.seconds, event_seconds)
    pairs = pairs[overlap_seconds > -BLEED_SECONDS].reset_index(drop=True)
    return pairs.assign(recording=pairs.source_id.map(recordings))


def add_polyphony(windows: pd.DataFrame, contents: pd.DataFrame) -> pd.DataFrame:
    """Return `windows` with the column `polyphony`: the number of labelled rows that each has in `contents`."""
    label_counts = contents.clip_id[contents.labelled].value_counts()
    return windows.assign(polyphony=label_counts.reindex(windows.clip_id, fill_value=0).to_numpy())
