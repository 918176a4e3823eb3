"""Means, 95% intervals and chance levels from counts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.evaluation.intervals import SCORE_BOUNDS, Bounds, estimate_class_mean, estimate_episode_mean
from fsl.evaluation.metrics import METRICS, add_metrics
from fsl.store import schemas

GROUP_COLUMNS = ["classes", "stratum", "level"]


@dataclass(frozen=True)
class ClassScores:
    """One metric's scores for a group of classes in one stratum, which a `SUMMARY` row summarizes.

    Attributes:
        labels: The class names.
        scores: Shape (episodes, classes). NaN means no score.
        chance_levels: Each class's chance level, shape (classes,), or None if the metric has none.
        positive_count: The number of positive labels in an episode.
        is_constant: Whether no support draw affects the scores. `scores` then has one episode.
        recording_statistics: The mean and the maximum number of recordings in a support set. NaN for base classes.
    """

    labels: tuple[str, ...]
    scores: NDArray[np.float64]
    chance_levels: NDArray[np.float64] | None
    positive_count: int
    is_constant: bool
    recording_statistics: tuple[float, float] = (np.nan, np.nan)


class SummaryKey(NamedTuple):
    """The columns that identify a row of one cell's summary."""

    classes: str
    stratum: str
    level: int | None
    metric: str


def summarize_counts(counts: pd.DataFrame) -> pd.DataFrame:
    """Return the `SUMMARY` rows of one cell, from its `COUNTS` rows."""
    return summarize_class_scores(compute_class_scores(counts))


def compute_class_scores(counts: pd.DataFrame) -> dict[SummaryKey, ClassScores]:
    """Return the scores behind each summary row of one cell. A stratum with no scored positive is omitted."""
    class_scores = {}
    for class_group, group_counts in add_metrics(counts).groupby("classes"):
        class_indices, labels = pd.factorize(group_counts.label, sort=True)
        episode_count = group_counts.episode.max() + 1
        recording_counts = group_counts.support_recordings.astype(float)
        strata = group_counts.assign(class_index=class_indices).groupby(["stratum", "level"], dropna=False)
        for (stratum, level), stratum_counts in strata:
            if not stratum_counts.scored_positives.any():
                continue
            chance_levels = stratum_counts.groupby("class_index").chance_level.mean().to_numpy()
            positive_count = round(stratum_counts.positives.sum() / episode_count)
            for metric in METRICS:
                scores = np.full((episode_count, len(labels)), np.nan)
                scores[stratum_counts.episode, stratum_counts.class_index] = stratum_counts[metric]
                key = SummaryKey(class_group, stratum, None if pd.isna(level) else int(level), metric)
                class_scores[key] = ClassScores(
                    labels=tuple(labels),
                    scores=scores,
                    chance_levels=chance_levels if metric == "f_measure" else None,
                    positive_count=positive_count,
                    is_constant=class_group == "base" and episode_count == 1,
                    recording_statistics=(recording_counts.mean(), recording_counts.max()),
                )
    return class_scores


def summarize_class_scores(class_scores: Mapping[SummaryKey, ClassScores]) -> pd.DataFrame:
    """Return a `SUMMARY` row for each entry of `class_scores`."""
    rows = [
        (
            *key,
            *compute_statistics(entry.scores, is_constant=entry.is_constant),
            int((~np.isnan(entry.scores)).any(axis=0).sum()),
            entry.positive_count,
            *entry.recording_statistics,
            np.nan if entry.chance_levels is None else np.nanmean(entry.chance_levels),
        )
        for key, entry in class_scores.items()
    ]
    summary = pd.DataFrame(rows, columns=schemas.SUMMARY.columns)
    return summary.astype({"level": "Int32", "max_support_recordings": "Int32"})


def compute_statistics(
    scores: NDArray[np.float64], *, is_constant: bool, bounds: Bounds = SCORE_BOUNDS, class_count: int | None = None
) -> tuple[float, ...]:
    """Return the mean of `scores` (episodes, classes), its interval over both axes, and its interval over episodes.

    With `is_constant`, the last has zero width. `bounds` is the range of the mean. `class_count` replaces the
    number of classes in the degrees of freedom.
    """
    estimate = estimate_class_mean(scores, bounds)
    estimate = replace(estimate, sample_count=class_count or estimate.sample_count)
    episode_interval = (estimate.mean,) * 2 if is_constant else estimate_episode_mean(scores, bounds).compute_interval()
    return estimate.mean, *estimate.compute_interval(), *episode_interval


def derive_chance_levels(summary: pd.DataFrame, read_counts: Callable[[schemas.Filters], pd.DataFrame]) -> pd.DataFrame:
    """Return a run's `summary` with `chance_level` computed from its counts.

    Args:
        summary: The summary of every cell.
        read_counts: Returns the rows of `counts` that match its filters. The full table can exceed the memory.
    """
    chance_levels = []
    for column_values in summary[["encoder", "method", "protocol"]].drop_duplicates().to_dict("records"):
        counts = add_metrics(read_counts(schemas.build_filters(**column_values)))
        chance_levels.append(_average_chance_levels(counts))
    return summary.drop(columns="chance_level").merge(pd.concat(chance_levels).assign(metric="f_measure"), how="left")


def _average_chance_levels(counts: pd.DataFrame) -> pd.DataFrame:
    """Average `chance_level` as scores are averaged: over episodes, then over classes."""
    keys = [*schemas.CELL, *GROUP_COLUMNS]
    by_class = counts.groupby([*keys, "label"], dropna=False).chance_level.mean()
    return by_class.groupby(keys, dropna=False).mean().reset_index()
