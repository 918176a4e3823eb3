"""The file listing that every source produces, and from which the catalog is built."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

# The part of a file that is mixed: its active spans, all except leading and trailing silence, or all of it.
Trim = Literal["spans", "edges", "none"]
# The label and split of a background file.
BACKGROUND = "background"
COLUMNS = ["path", "label", "recording", "part"]
INTERVAL_COLUMNS = ["start", "end"]
EXCLUDED_COLUMNS = ["path", "label", "reason"]

# (start, end) in seconds. Both are None for a whole file.
Interval = tuple[float | None, float | None]


def build_excluded_table(rows: Iterable[tuple[str, str, str]] = ()) -> pd.DataFrame:
    """Return the table for `Listing.excluded` from (path, label, reason) rows."""
    return pd.DataFrame(sorted(set(rows)), columns=EXCLUDED_COLUMNS, dtype="str")


@dataclass(frozen=True)
class Listing:
    """A source's files, before any is decoded.

    `files` has a `path` relative to `root`, a `label`, a `recording`, and a `part` (train, val or test)
    that is null unless the source fixes it. Its `start` and `end` are in seconds: both are null (NaN) for
    a whole file, and neither for an interval. One path may have many rows.
    """

    root: Path
    files: pd.DataFrame
    trim: Trim = "spans"
    # Whether the parts are published ones, which are used even if a recording spans several.
    published: bool = False
    # The published classes of each role.
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The JAMS files and the clip tables of a source whose soundscapes are replayed, not drawn.
    replay: tuple[Path, Path] | None = None
    # How many listed clips of each class the user does not have.
    missing: dict[str, int] = field(default_factory=dict)
    # How many files each step of the source's filter kept.
    steps: dict[str, int] = field(default_factory=dict)
    # Entries that are not in `files`, with `path`, `label` and `reason`, for the `left_out` table.
    excluded: pd.DataFrame = field(default_factory=build_excluded_table)
    # Messages about how the source was read, for `run` to show.
    notices: tuple[str, ...] = ()
    # False if the source has no recording ids: each `recording` is then its path, and groups are inferred.
    has_recording_ids: bool = True
    # For annotated recordings, which are the rows of `files`: `path`, `label`, `start`, `end` and the frequency band.
    annotations: pd.DataFrame | None = None


def build_file_table(
    rows: Sequence[tuple[str, str, str, str | None]], intervals: Sequence[Interval] = ()
) -> pd.DataFrame:
    """Return the table for `Listing.files` from (path, label, recording, part) rows.

    `intervals` has one entry per row, or is empty if every row is a whole file.
    """
    files = pd.DataFrame(rows, columns=COLUMNS, dtype="str")
    times = pd.DataFrame(intervals, columns=INTERVAL_COLUMNS, dtype="float64").reindex(files.index)
    return files.join(times).sort_values(["path", "label", *INTERVAL_COLUMNS], ignore_index=True)
