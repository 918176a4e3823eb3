"""Precision-recall curves, averaged as scores are: over episodes, then over classes."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.evaluation.count_kernels import RECALL_LEVEL_COUNT
from fsl.evaluation.intervals import estimate_class_mean
from fsl.store.evaluation_schemas import PRECISION_RECALL

RECALL_LEVELS = np.arange(1, RECALL_LEVEL_COUNT + 1) / RECALL_LEVEL_COUNT


def summarize_precision_curves(counts: pd.DataFrame, precisions: NDArray[np.float64]) -> pd.DataFrame:
    """Return the `PRECISION_RECALL` rows of one cell.

    Args:
        counts: The cell's `COUNTS` rows.
        precisions: Shape (detectors, recall levels), in the order of the rows of `counts` whose stratum is `all`.
    """
    detectors = counts[counts.stratum == "all"].reset_index(drop=True)
    rows = []
    for class_group, group in detectors[detectors.scored_positives > 0].groupby("classes"):
        class_indices, labels = pd.factorize(group.label)
        prevalence = (group.positives / (group.positives + group.negatives)).groupby(class_indices).mean().mean()
        scores, episode_indices = np.full((group.episode.max() + 1, len(labels)), np.nan), group.episode.to_numpy()
        for recall, level_precisions in zip(RECALL_LEVELS, precisions[group.index].T, strict=True):
            scores[episode_indices, class_indices] = level_precisions
            estimate = estimate_class_mean(scores)
            rows.append((class_group, recall, estimate.mean, *estimate.compute_interval(), prevalence))
    return pd.DataFrame(rows, columns=PRECISION_RECALL.columns)
