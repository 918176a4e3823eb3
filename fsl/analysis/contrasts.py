"""Paired comparisons. A contrast is a weighted sum of scores, computed for each class and episode."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.evaluation.intervals import Bounds, MeanEstimate, estimate_class_mean
from fsl.evaluation.metrics import add_metrics
from fsl.runs import Run
from fsl.store import schemas

KEY_COLUMNS = [*schemas.CELL, "classes", "stratum", "level"]
KEY_DEFAULTS = {"classes": "novel", "stratum": "all", "level": 0}
CACHED_PART_COUNT = 32

# A weight, and scores with a row for each episode and a column for each class.
type Term = tuple[float, pd.DataFrame]


class ScoreKey(TypedDict, total=False):
    """Values for some of the `KEY_COLUMNS`. `level` is 0 in the stratum `all`."""

    encoder: str
    method: str
    protocol: str
    n_support: int
    support: str
    classes: str
    stratum: str
    level: int


class ScoreIndex:
    """An index of a table of counts by the `KEY_COLUMNS`."""

    def __init__(self, counts: pd.DataFrame) -> None:
        self._metrics = add_metrics(counts)
        self._episodes = counts.episode.to_numpy()
        self._label_codes, labels = pd.factorize(counts.label, sort=True)
        self._labels = pd.Index(list(labels), dtype=object, name="label")
        self._rows_by_key = counts.assign(level=counts.level.fillna(0)).groupby(KEY_COLUMNS, sort=False).indices

    def get_scores(self, key: Mapping[str, object], metric: str = "f_measure") -> pd.DataFrame | None:
        """Return `metric` with a row for each episode and a column for each scored class, or None if there is none.

        Args:
            key: A value for each of the `KEY_COLUMNS`. Those in `KEY_DEFAULTS` are optional.
            metric: A column that `add_metrics` returns.
        """
        full_key = {**KEY_DEFAULTS, **key}
        rows = self._rows_by_key.get(tuple(full_key[column] for column in KEY_COLUMNS))
        if rows is None:
            return None
        # This is `DataFrame.pivot`, which is 20 times slower on a table as small as one cell's.
        episodes, episode_indices = np.unique(self._episodes[rows], return_inverse=True)
        scores = np.full((len(episodes), len(self._labels)), np.nan)
        scores[episode_indices, self._label_codes[rows]] = self._metrics[metric].to_numpy()[rows]
        is_scored = ~np.isnan(scores).all(axis=0)
        if not is_scored.any():
            return None
        return pd.DataFrame(scores[:, is_scored], pd.Index(episodes, name="episode"), self._labels[is_scored])

    def get_chance_level(self, key: Mapping[str, object], metric: str) -> float:
        """Return the mean chance level for `key`, or NaN unless `metric` is `f_measure`."""
        chance_levels = self.get_scores(key, "chance_level") if metric == "f_measure" else None
        return math.nan if chance_levels is None else average_scores(chance_levels)


class RunScoreIndex(ScoreIndex):
    """Reads each cell's counts on demand, since a run's full table can exceed the memory."""

    def __init__(self, run: Run) -> None:
        @lru_cache(maxsize=CACHED_PART_COUNT)
        def read_part(**values: object) -> ScoreIndex:
            return ScoreIndex(run.read_table(schemas.COUNTS, filters=schemas.build_filters(**values)))

        self._read_part = read_part

    def get_scores(self, key: Mapping[str, object], metric: str = "f_measure") -> pd.DataFrame | None:
        full_key = {**KEY_DEFAULTS, **key}
        values = {column: full_key[column] for column in KEY_COLUMNS if column != "level"}
        return self._read_part(**values).get_scores(key, metric)


def average_scores(scores: pd.DataFrame) -> float:
    """Return the mean of `scores` (episodes, classes) over episodes, then over classes. NaNs are omitted."""
    return float(np.nanmean(scores.to_numpy(), axis=0).mean())


@dataclass(frozen=True)
class Effect:
    """A sum of independent estimates."""

    estimates: tuple[MeanEstimate, ...]

    @property
    def mean(self) -> float:
        """The point estimate of the sum."""
        return sum(estimate.mean for estimate in self.estimates)

    @property
    def standard_error(self) -> float:
        """The standard error of `mean`."""
        return math.hypot(*(estimate.standard_error for estimate in self.estimates))

    @property
    def class_count(self) -> int:
        """The smallest number of classes in any of the estimates."""
        return min(estimate.sample_count for estimate in self.estimates)

    def compute_interval(self, comparison_count: int = 1) -> Bounds:
        """Return an interval such that `comparison_count` of them hold together with 95% confidence (Bonferroni).

        Each estimate's distances to its own limits add in quadrature, and the result is clipped to the sum's range.
        """
        distances = [
            np.subtract(estimate.compute_interval(comparison_count), estimate.mean) for estimate in self.estimates
        ]
        lower_distance, upper_distance = np.linalg.norm(distances, axis=0)
        minimum, maximum = np.sum([estimate.bounds for estimate in self.estimates], axis=0)
        low, high = np.clip([self.mean - lower_distance, self.mean + upper_distance], minimum, maximum)
        return float(low), float(high)


def estimate_contrast(*groups: Iterable[Term]) -> Effect:
    """Estimate the sum of independent `groups` of terms, whose scores lie between 0 and 1.

    The terms of a group are paired on their shared classes. The standard error is over both classes and episodes,
    since more episodes do not reduce the variance between classes.
    """
    return Effect(tuple(_estimate_paired_sum(list(terms)) for terms in groups))


def _estimate_paired_sum(terms: list[Term]) -> MeanEstimate:
    labels = sorted(set.intersection(*(set(scores.columns) for _, scores in terms)))
    # Scores that no draw affects have one row, which is broadcast to every episode.
    episode_sets = [set(scores.index) for _, scores in terms if len(scores) > 1]
    episodes = sorted(set.intersection(*episode_sets)) if episode_sets else [0]
    weighted_scores = [
        np.broadcast_to(weight * _select_scores(scores, episodes, labels), (len(episodes), len(labels)))
        for weight, scores in terms
    ]
    bounds = (sum(min(weight, 0) for weight, _ in terms), sum(max(weight, 0) for weight, _ in terms))
    return estimate_class_mean(np.sum(weighted_scores, axis=0), bounds)


def _select_scores(scores: pd.DataFrame, episodes: list[int], labels: list[str]) -> NDArray[np.float64]:
    column_indices = {label: index for index, label in enumerate(scores.columns)}
    selected: NDArray[np.float64] = scores.to_numpy()[:, [column_indices[label] for label in labels]]
    return selected[scores.index.get_indexer(episodes)] if len(scores) > 1 else selected


def classify_interval(low: float, high: float, *, above: str, below: str) -> str:
    """Return `above` if `low` > 0, `below` if `high` < 0, and `unclear` otherwise."""
    if low > 0:
        return above
    return below if high < 0 else "unclear"
