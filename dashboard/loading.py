"""Cached reads of runs. A run is immutable, but a file can be corrupted or restored, so keys include file metadata."""

import os
from collections.abc import Callable
from typing import cast

import pandas as pd
import streamlit as st

from dashboard.tables import count_positive_clips
from fsl.analysis.score_notes import describe_clip_origin, describe_origin, list_clip_exclusions
from fsl.analysis.tagger_results import split_summary
from fsl.errors import ShotcallerError
from fsl.runs import Run
from fsl.runs.study import Study


def _compute_run_cache_key(run: Run | Study) -> str:
    try:
        files = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in os.scandir(run.path)]
    except OSError as error:
        raise ShotcallerError(f"Cannot read the directory of {run.id}: {error.strerror}.") from None
    return f"{run.path} {sorted(files)}"


def cache_by_run[Function: Callable[..., object]](function: Function) -> Function:
    """Memoize `function`, which takes runs or studies. All sessions share a result, so callers must not mutate it."""
    decorator = st.cache_resource(
        hash_funcs={Run: _compute_run_cache_key, Study: _compute_run_cache_key}, max_entries=16, show_spinner=False
    )
    return cast(Function, decorator(function))


@cache_by_run
def load_summary(run: Run) -> pd.DataFrame:
    """Return the summary rows that score clips. Raise ShotcallerError if the run has none."""
    summary, tagger_rows = split_summary(run.summary)
    if summary.empty and len(tagger_rows):
        raise ShotcallerError("This run scored no clips. Its tagger scores are on the page Methods and encoders.")
    if summary.empty:
        raise ShotcallerError("This run built a data set, so it has no scores. Its clips are on the Data page.")
    return summary


load_origin = cache_by_run(describe_origin)
load_clip_origin = cache_by_run(describe_clip_origin)
load_clip_exclusions = cache_by_run(list_clip_exclusions)
load_positive_clip_counts = cache_by_run(count_positive_clips)
