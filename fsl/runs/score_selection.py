"""Selecting the cells and episodes whose per-clip scores are exported. This module imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.errors import ShotcallerError, format_suggestion
from fsl.runs import Run
from fsl.runs.export import mark_query_clips
from fsl.store import schemas

MAX_SCORE_ROWS = 500_000_000
# Measured, and rounded up.
BYTES_PER_SCORE_ROW = 11
SELECTION_ADVICE = "Select fewer with --encoder, --method, --protocol, --support, --n-support or --episode."


@dataclass(frozen=True)
class ScoreSelection:
    """The rows of `scores.parquet`.

    Attributes:
        cells: The values of the `CELL` columns of each cell.
        episode_ranges: Sorted, disjoint ranges of episode indices.
        clip_ids: The queries.
        row_count: An upper bound, which is exact unless a method omits the clips of held-out classes.
    """

    cells: frozenset[tuple[object, ...]]
    episode_ranges: tuple[range, ...]
    clip_ids: NDArray[np.int64]
    row_count: int


def select_scores(
    run: Run,
    clips: pd.DataFrame,
    cell_values: Mapping[str, Sequence[object]] | None = None,
    episode_ranges: Sequence[range] = (),
) -> ScoreSelection:
    """Select scores of `run`. Raise if a value is not in the run, or if there are over `MAX_SCORE_ROWS`.

    Args:
        run: The run.
        clips: Rows of its `clips` table. Those that are test queries are selected.
        cell_values: The accepted values of any of the `CELL` columns. The default for each is all.
        episode_ranges: The episode indices. The default is all.
    """
    filters = schemas.build_filters(stratum="all")
    detectors = run.read_table(schemas.COUNTS, columns=[*schemas.CELL, "classes", "episode"], filters=filters)
    if detectors.empty and "tagger" in run.record:
        raise ShotcallerError(f"The run {run.id} scored no clips. Its detections are in tagger_detections.parquet.")
    if detectors.empty:
        raise ShotcallerError(
            f"The run {run.id} is a data set alone, so it has no scores. Run it without --dataset-only."
        )
    episode_indices = _list_episodes(episode_ranges, detectors.episode.max() + 1)
    for column, values in (cell_values or {}).items():
        choices = detectors[column].unique().tolist()
        for value in values:
            if value not in choices:
                suggestion = format_suggestion(str(value), map(str, choices))
                raise ShotcallerError(f"The run {run.id} has no cell with {column} '{value}'. {suggestion}")
        detectors = detectors[detectors[column].isin(values or choices)]
    clip_ids = clips.clip_id[mark_query_clips(clips)].to_numpy()
    if not len(clip_ids):
        raise ShotcallerError("None of the selected clips is a test query. Use --split base-test or novel-test.")
    is_shared = (detectors.classes == "base") & (
        detectors.groupby([*schemas.CELL, "classes"]).episode.transform("max") == 0
    )
    row_count = int((is_shared | detectors.episode.isin(episode_indices)).sum()) * len(clip_ids)
    if row_count > MAX_SCORE_ROWS:
        raise ShotcallerError(
            f"These scores have {row_count:,} rows, and the limit is {MAX_SCORE_ROWS:,}.\n{SELECTION_ADVICE}"
        )
    consecutive_indices = np.split(episode_indices, np.flatnonzero(np.diff(episode_indices) > 1) + 1)
    return ScoreSelection(
        cells=frozenset(detectors[list(schemas.CELL)].drop_duplicates().itertuples(index=False, name=None)),
        episode_ranges=tuple(range(indices[0], indices[-1] + 1) for indices in consecutive_indices),
        clip_ids=clip_ids,
        row_count=row_count,
    )


def _list_episodes(episode_ranges: Sequence[range], episode_count: int) -> NDArray[np.int64]:
    for indices in episode_ranges:
        if indices.stop > episode_count:
            raise ShotcallerError(f"The run has no episode {indices.stop - 1}. Choose from 0 to {episode_count - 1}.")
    return np.unique(np.concatenate([np.array(indices) for indices in episode_ranges or [range(episode_count)]]))
