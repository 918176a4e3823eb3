"""Intervals of a file: their ids, and their ranges of samples."""

import math
import sys
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.core.seeding import compute_stable_id

# The columns that identify a source: a whole file, or an interval of one.
SOURCE_KEY = ["path", "start", "end"]


class SampleRange(NamedTuple):
    """Sample indices, with `stop` excluded."""

    start: int
    stop: int


def compute_source_ids(files: pd.DataFrame) -> NDArray[np.int64]:
    """Return the `source_id` of each row, from its `path`, `start` and `end`."""
    rows = zip(files.path, files.start, files.end, strict=True)
    ids = [
        compute_stable_id(path) if math.isnan(start) else compute_stable_id(path, start, end)
        for path, start, end in rows
    ]
    return np.array(ids, dtype=np.int64)


def format_interval(start: float, end: float) -> str:
    """Return `START to END s` for `start` and `end` in seconds."""
    return f"{start:.10g} to {end:.10g} s"


def convert_to_samples(start: float, end: float, sample_rate: int) -> SampleRange:
    """Convert an interval in seconds. NaN bounds select the whole file."""
    if math.isnan(start):
        return SampleRange(0, sys.maxsize)
    return SampleRange(*(round(min(seconds * sample_rate, sys.maxsize)) for seconds in (start, end)))


def merge_ranges(ranges: Iterable[SampleRange]) -> list[SampleRange]:
    """Return the union of `ranges` as sorted, disjoint ranges."""
    merged: list[SampleRange] = []
    for current in sorted(ranges):
        if merged and current.start <= merged[-1].stop:
            merged[-1] = SampleRange(merged[-1].start, max(merged[-1].stop, current.stop))
        else:
            merged.append(current)
    return merged
