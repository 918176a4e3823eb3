"""The episodes of the method `tagger`: drawing each one's support recordings, and scoring its detections.

`recordings` has `path`, `sha256`, `seconds` and `group`. `annotations` has `path`, `label`, `start` and `end` for one
class, and is sorted by path and time. A support set has `path` and `annotation_count`, and is sorted by path.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fsl.config.annotated import FIRST_N
from fsl.config.tagger import TAGGER, TAGGER_METRICS
from fsl.core.seeding import create_generator
from fsl.evaluation.detection_scores import SECONDS_PER_HOUR, score_events
from fsl.evaluation.intervals import ERROR_RATE, SCORE_BOUNDS
from fsl.evaluation.summary import compute_statistics
from fsl.store import schemas

# The interval needs an upper bound. This is 100 false alarms per second.
MAX_FALSE_ALARMS_PER_HOUR = 360_000.0


@dataclass(frozen=True)
class ClassEpisodes:
    """The episodes of the class whose `annotations` these are, under `protocol`."""

    recordings: pd.DataFrame
    annotations: pd.DataFrame
    protocol: str

    @cached_property
    def _groups(self) -> pd.Series:
        """By path. Under `first-n`, support and queries may be segments of one recording, but not copies."""
        return self.recordings.set_index("path")["sha256" if self.protocol == FIRST_N else "group"]

    @cached_property
    def _seconds(self) -> pd.Series:
        return self.recordings.set_index("path").seconds

    @cached_property
    def _annotation_counts(self) -> pd.DataFrame:
        return self.annotations.groupby("path").size().reset_index(name="annotation_count")

    def draw_support(self, size: int, episode: int, seed: int) -> pd.DataFrame | None:
        """Return a support set of `size`, or None if it would leave no annotation to score.

        It has `size` recordings of different groups, and contains the smaller sets of its `episode`. Under `first-n`
        it has the first `size` annotations.
        """
        if self.protocol == FIRST_N:
            support = self.annotations.head(size).groupby("path").size().reset_index(name="annotation_count")
        else:
            rng = create_generator(seed, TAGGER, self.annotations.label.iloc[0], episode)
            shuffled = self._annotation_counts.iloc[rng.permutation(len(self._annotation_counts))]
            support = shuffled[~shuffled.path.map(self._groups).duplicated()].head(size).sort_values("path")
        return support if len(self._select_annotations(self._find_query_starts(support))) else None

    def score_episode(self, support: pd.DataFrame, detections: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return one row of `TAGGER_COUNTS`, without `episode`, and the rows of `detections` that were scored.

        `detections` has `path`, `label`, `start`, `end` and `score`, for all recordings.
        """
        starts = self._find_query_starts(support)
        # A detection of the last support annotation can extend past its end.
        detections = detections[(detections.start + detections.end) / 2 >= detections.path.map(starts).astype(float)]
        scores = score_events(
            self._select_annotations(starts).rename(columns={"path": "file"}),
            detections.rename(columns={"path": "file"}),
            (self._seconds[starts.index] - starts).clip(lower=0).to_dict(),
            threshold=0,
        )
        counts = scores.rename(columns={"precision": "event_precision", "recall": "event_recall"}).assign(
            chance_level=2 * scores.annotated_file_count / (scores.annotated_file_count + len(starts)),
            scored_file_count=len(starts),
            support_recordings=len(support),
        )
        return counts, detections

    def _find_query_starts(self, support: pd.DataFrame) -> pd.Series:
        """Return the time in seconds from which each scored recording is scored, by path."""
        is_query = ~self._groups.isin(self._groups[support.path])
        starts = pd.Series(0.0, self._groups.index[is_query])
        if self.protocol == FIRST_N:
            path, annotation_count = support.path.iloc[-1], support.annotation_count.iloc[-1]
            starts[path] = self.annotations.end[self.annotations.path == path].head(annotation_count).max()
        return starts

    def _select_annotations(self, starts: pd.Series) -> pd.DataFrame:
        first_times = self.annotations.path.map(starts)
        # A point label that ends the support is not a query.
        is_support_end = (first_times > 0) & (self.annotations.end == first_times)
        return self.annotations[(self.annotations.start >= first_times) & ~is_support_end]


def summarize_episodes(counts: pd.DataFrame) -> pd.DataFrame:
    """Return a `SUMMARY` row for each of `TAGGER_METRICS`, from the `TAGGER_COUNTS` rows of one support size."""
    class_means = counts.groupby("label")[["annotation_count", "chance_level"]].mean()
    rows = [
        (
            *("novel", "all", None, metric),
            *_compute_metric_statistics(counts, metric),
            len(class_means),
            round(class_means.annotation_count.sum()),
            counts.support_recordings.mean(),
            counts.support_recordings.max(),
            class_means.chance_level.mean() if metric == "file_f_measure" else np.nan,
        )
        for metric in TAGGER_METRICS
    ]
    return pd.DataFrame(rows, columns=schemas.SUMMARY.columns).astype({"level": "Int32"})


def get_metric_bounds(metric: str) -> tuple[float, float]:
    """Return the range of the mean of `metric`, which may also be a metric of clips."""
    return (0.0, MAX_FALSE_ALARMS_PER_HOUR) if metric == "false_alarms_per_hour" else SCORE_BOUNDS


def _compute_metric_statistics(counts: pd.DataFrame, metric: str) -> tuple[float, ...]:
    scores = counts.pivot(index="episode", columns="label", values=metric).to_numpy()
    if metric == "false_alarms_per_hour" and not np.nansum(scores):
        # The exact Poisson limit for no event. The episodes score the same audio, so they add none.
        limit = -math.log(ERROR_RATE / 2) * SECONDS_PER_HOUR / counts.scored_seconds.mean()
        return 0.0, 0.0, limit, 0.0, limit
    return compute_statistics(scores, is_constant=False, bounds=get_metric_bounds(metric))


def describe_excluded_classes(
    episodes: pd.DataFrame, classes: Sequence[str], sizes: Sequence[int], protocol: str
) -> list[str]:
    """Return a message that names each of `classes` with no row in `episodes` at one of `sizes`, or no message.

    `episodes` has the columns `label` and `n_support`.
    """
    parts, reported_labels = [], set[str]()
    for size in sorted(sizes):
        if labels := sorted(set(classes) - set(episodes.label[episodes.n_support == size]) - reported_labels):
            parts.append(f"from n = {size}: {', '.join(labels)}")
            reported_labels.update(labels)
    unit = "annotations" if protocol == FIRST_N else "separate recordings"
    return [f"Excluded from '{TAGGER}' for too few {unit}, {'; '.join(parts)}"] if parts else []
