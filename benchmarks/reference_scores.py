"""Metrics computed with scikit-learn: the scorer's benchmark baseline and test oracle."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from fsl.mixing.clipset import ClipSet

COLUMNS = ["stratum", "level", "precision", "recall", "f_measure", "average_precision"]


def compute_reference_scores(
    queries: ClipSet, logits: NDArray[np.floating], class_index: int, unscored: NDArray[np.integer], *, reweight: bool
) -> pd.DataFrame:
    """Return one detector's metrics in each stratum that has a scored positive.

    `logits` has shape (queries,), and `unscored` holds the row indices to exclude. `reweight` reweights the scored
    rows to the positive and negative counts of all rows.
    """
    labels = queries.labels[queries.labels.class_index == class_index]
    snr = np.full(len(queries), np.nan)
    snr[labels.row] = labels.snr
    is_positive = np.zeros(len(queries), dtype=bool)
    is_positive[labels.row] = True
    scored = np.ones(len(queries), dtype=bool)
    scored[unscored] = False
    population = np.ones_like(scored) if reweight else scored
    polyphony = np.minimum(queries.clips.polyphony.to_numpy(), 4)
    # The inverse of the scored share of the clips with the same polyphony, split and target.
    groups = pd.Series(scored).groupby([polyphony, queries.split_indices, is_positive])
    group_weights = (groups.transform("size") / groups.transform("sum").clip(lower=1)).to_numpy()
    strata = [
        ("all", None, np.ones_like(is_positive)),
        *(("polyphony", level, polyphony == level) for level in range(1, 5)),
        *(("snr", int(level), ~is_positive | (snr == level)) for level in np.unique(labels.snr)),
    ]
    rows = []
    for stratum, level, stratum_mask in strata:
        selected_mask = stratum_mask & scored
        targets, scores = is_positive[selected_mask], logits[selected_mask]
        if not targets.any():
            continue
        # In an SNR stratum, the positives are reweighted to the class's total positive count.
        population_mask = population if stratum == "snr" else stratum_mask & population
        weights = group_weights[selected_mask] if reweight else np.ones(len(targets))
        weights[targets] *= (population_mask & is_positive).sum() / weights[targets].sum()
        weights[~targets] *= (population_mask & ~is_positive).sum() / max(weights[~targets].sum(), 1)
        threshold_metrics = precision_recall_fscore_support(
            targets, scores > 0, average="binary", sample_weight=weights, zero_division=0
        )
        rows.append(
            (stratum, level, *threshold_metrics[:3], average_precision_score(targets, scores, sample_weight=weights))
        )
    return pd.DataFrame(rows, columns=COLUMNS).astype({"level": "Int32"})
