"""Metrics from counts.

A class with no scored positives in a stratum has no score there (NaN), and is omitted from means.
Precision is 0 where nothing was detected.
"""

import numpy as np
import pandas as pd

METRICS = ("f_measure", "precision", "recall", "average_precision")


def add_metrics(counts: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `counts` with `METRICS`, and `chance_level`: the F-measure of an always-positive detector."""
    positives = counts.positives.where(counts.scored_positives > 0)
    # Releases up to 0.2.0 stored no weighted counts, and gave one weight to all positives and one to all negatives.
    uniform_hits = counts.hits / counts.scored_positives * positives
    uniform_false_alarms = counts.false_alarms / counts.scored_negatives.clip(lower=1) * counts.negatives
    true_positives = counts.weighted_hits.fillna(uniform_hits).where(positives.notna())
    false_positives = counts.weighted_false_alarms.fillna(uniform_false_alarms)
    return counts.assign(
        f_measure=2 * true_positives / (true_positives + false_positives + positives),
        precision=true_positives / np.maximum(true_positives + false_positives, np.finfo(float).tiny),
        recall=true_positives / positives,
        chance_level=2 * positives / (2 * positives + counts.negatives.where(counts.scored_negatives > 0, 0)),
    )


def compute_class_mean(counts: pd.DataFrame, metric: str = "f_measure") -> float:
    """Return `metric` in the stratum `all` of `counts`: each class's mean over episodes, then the mean over classes."""
    scores = add_metrics(counts[counts.stratum == "all"])
    return float(scores.groupby("label")[metric].mean().mean())
