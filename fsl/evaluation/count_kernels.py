"""The compiled inner loop of scoring: one pass over a detector's logits gives every stratum's counts."""

import numpy as np
from numpy.typing import NDArray

from fsl.core.compilation import compile_function

POLYPHONY_LEVELS = 4
# A split has a weighting group for clips with no label, and one for each polyphony level.
GROUPS_PER_SPLIT = 1 + POLYPHONY_LEVELS
FIELDS = ("scored_positives", "scored_negatives", "hits", "false_alarms")
WEIGHTED_FIELDS = ("weighted_hits", "weighted_false_alarms", "average_precision")
# The group index of a query that is not counted, or the SNR stratum index of a positive that has no SNR.
NO_INDEX = -1
BUCKET_COUNT = 4_096
# A positive is in the overall stratum, one polyphony stratum, and at most one SNR stratum.
STRATA_PER_POSITIVE = 3
# A precision-recall curve is sampled at the recalls 1 / RECALL_LEVEL_COUNT, 2 / RECALL_LEVEL_COUNT, ... 1.
RECALL_LEVEL_COUNT = 50
# Weights are summed in floating point, so a recall can fall short of a level that it equals.
RECALL_TOLERANCE = 1e-9


@compile_function(fastmath=False)
def count_outcomes(
    logits: NDArray[np.float32],
    groups: NDArray[np.int8],
    group_sizes: NDArray[np.int64],
    sampling_weights: NDArray[np.int64],
    unscored_rows: NDArray[np.int64],
    positive_rows: NDArray[np.int64],
    positive_snr_strata: NDArray[np.int64],
    membership: NDArray[np.int64],
    full_positives: NDArray[np.float64],
    full_negatives: NDArray[np.float64],
    reweight: bool,
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]:
    """Count one detector.

    Args:
        logits: Shape (queries,).
        groups: Each query's weighting group: `split_index * GROUPS_PER_SPLIT + polyphony`.
        group_sizes: The query count of each group.
        sampling_weights: The number of clips that a query of each group represents.
        unscored_rows: The query rows to omit.
        positive_rows: The query rows that have the label.
        positive_snr_strata: Each positive's SNR stratum index, or `NO_INDEX`.
        membership: Shape (strata, groups): 1 where a group's negatives count in a stratum.
        full_positives: Shape (strata,): the sum of the weights of the scored positives.
        full_negatives: Shape (strata,): the sum of the weights of the scored negatives.
        reweight: Whether a clip's weight is inverse to the scored fraction of its group's positives or negatives.

    Returns:
        `FIELDS` with shape (strata, 4); `WEIGHTED_FIELDS` with shape (strata, 3); and the overall stratum's precision
        at each recall level, with shape (`RECALL_LEVEL_COUNT`,), which is NaN if no positive is scored.
    """
    stratum_count, group_count = membership.shape
    negative_groups = groups.copy()
    negative_groups[unscored_rows] = NO_INDEX
    # Indices into `positive_rows`, in order of increasing logit.
    scored_indices = np.flatnonzero(negative_groups[positive_rows] != NO_INDEX)
    scored_indices = scored_indices[np.argsort(logits[positive_rows[scored_indices]])]
    sorted_logits = logits[positive_rows[scored_indices]]
    scored_groups = groups[positive_rows[scored_indices]]
    negative_groups[positive_rows] = NO_INDEX
    negatives_at_or_above, false_alarms = _rank_negatives(logits, negative_groups, group_count, sorted_logits)
    scored_negatives = negatives_at_or_above[0]

    positive_weights, group_weights = sampling_weights.astype(np.float64), sampling_weights.astype(np.float64)
    if reweight:
        group_positives = np.bincount(groups[positive_rows], minlength=group_count)
        positive_weights *= group_positives / np.maximum(np.bincount(scored_groups, minlength=group_count), 1)
        group_weights *= (group_sizes - group_positives) / np.maximum(scored_negatives, 1)

    # Weights are normalized in each stratum, so a group with no scored clip takes the rate of the others.
    counts = np.zeros((stratum_count, len(FIELDS)), np.int64)
    weighted_counts = np.zeros((stratum_count, len(WEIGHTED_FIELDS)))
    negative_weights = np.zeros((stratum_count, group_count))
    for stratum in range(stratum_count):
        counts[stratum, 1] = (scored_negatives * membership[stratum]).sum()
        counts[stratum, 3] = (false_alarms * membership[stratum]).sum()
        weights = group_weights * membership[stratum]
        negative_weights[stratum] = weights * (full_negatives[stratum] / max((weights * scored_negatives).sum(), 1.0))
        weighted_counts[stratum, 1] = (false_alarms * negative_weights[stratum]).sum()

    strata = np.zeros((len(scored_indices), STRATA_PER_POSITIVE), np.int64)
    scored_weights = np.empty(len(scored_indices))
    weight_sums, hit_weight_sums = np.zeros(stratum_count), np.zeros(stratum_count)
    for rank, positive_index in enumerate(scored_indices):
        strata[rank, 1] = scored_groups[rank] % GROUPS_PER_SPLIT
        strata[rank, 2] = positive_snr_strata[positive_index]
        scored_weights[rank] = positive_weights[scored_groups[rank]]
        is_hit = sorted_logits[rank] > 0
        for stratum in strata[rank]:
            if stratum != NO_INDEX:
                counts[stratum, 0] += 1
                counts[stratum, 2] += is_hit
                weight_sums[stratum] += scored_weights[rank]
                hit_weight_sums[stratum] += scored_weights[rank] * is_hit
    weight_sums = np.maximum(weight_sums, 1.0)
    weighted_counts[:, 0] = hit_weight_sums / weight_sums * full_positives

    precision_sums, precision_curve = _sum_precisions(
        sorted_logits, strata, scored_weights, full_positives / weight_sums, negatives_at_or_above, negative_weights
    )
    weighted_counts[:, 2] = np.where(counts[:, 0] > 0, np.minimum(precision_sums / weight_sums, 1.0), np.nan)
    return counts, weighted_counts, precision_curve


@compile_function(fastmath=False)
def _sum_precisions(
    sorted_logits: NDArray[np.float32],
    strata: NDArray[np.int64],
    weights: NDArray[np.float64],
    positive_scale: NDArray[np.float64],
    negatives_at_or_above: NDArray[np.int64],
    negative_weights: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each stratum's weighted sum of the precision at each positive's logit, and the overall precision curve.

    The curve has the precision at the highest threshold that reaches each recall level.

    Args:
        sorted_logits: The positives' logits in increasing order, shape (positives,).
        strata: Each positive's stratum indices, shape (positives, `STRATA_PER_POSITIVE`).
        weights: Each positive's weight.
        positive_scale: Shape (strata,): converts a sum of `weights` to a count of positives.
        negatives_at_or_above: From `_rank_negatives`.
        negative_weights: Shape (strata, groups).
    """
    stratum_count, group_count = negative_weights.shape
    precision_sums, cumulative_weights = np.zeros(stratum_count), np.zeros(stratum_count)
    precision_curve, level_index, total_weight = np.full(RECALL_LEVEL_COUNT, np.nan), 0, weights.sum()
    stop = len(sorted_logits)
    while stop > 0:
        # Positives with equal logits share one threshold, as in scikit-learn.
        start = stop - 1
        while start > 0 and sorted_logits[start - 1] == sorted_logits[start]:
            start -= 1
        _accumulate_weights(cumulative_weights, strata, weights, start, stop)
        for rank in range(start, stop):
            for column in range(STRATA_PER_POSITIVE):
                stratum = strata[rank, column]
                if stratum != NO_INDEX:
                    false_positives = 0.0
                    for group in range(group_count):
                        false_positives += negatives_at_or_above[start + 1, group] * negative_weights[stratum, group]
                    true_positives = cumulative_weights[stratum] * positive_scale[stratum]
                    precision = true_positives / (true_positives + false_positives)
                    precision_sums[stratum] += weights[rank] * precision
                    if stratum == 0:
                        level_count = int(cumulative_weights[0] / total_weight * RECALL_LEVEL_COUNT + RECALL_TOLERANCE)
                        precision_curve[level_index:level_count] = precision
                        level_index = level_count
        stop = start
    return precision_sums, precision_curve


@compile_function(fastmath=False, inline="always")
def _accumulate_weights(
    totals: NDArray[np.float64], strata: NDArray[np.int64], weights: NDArray[np.float64], start: int, stop: int
) -> None:
    """Add each of `weights[start:stop]` to the `totals` of its `strata`, in place."""
    for rank in range(start, stop):
        for column in range(STRATA_PER_POSITIVE):
            if strata[rank, column] != NO_INDEX:
                totals[strata[rank, column]] += weights[rank]


@compile_function(fastmath=False)
def _rank_negatives(
    logits: NDArray[np.float32], groups: NDArray[np.int8], group_count: int, sorted_logits: NDArray[np.float32]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Count the negatives of each group. Queries whose entry in `groups` is `NO_INDEX` are omitted.

    Only the positives are sorted. Equal-width buckets over their range narrow the binary search for a negative's rank.

    Returns:
        An array of shape (positives + 1, groups), with all negatives in row 0 and those at or above
        `sorted_logits[i]` in row i + 1; and the false alarm counts, with shape (groups,).
    """
    positive_count = len(sorted_logits)
    minimum = float(sorted_logits[0]) if positive_count else 0.0
    has_range = positive_count > 0 and sorted_logits[-1] > minimum
    buckets_per_unit = (BUCKET_COUNT - 2) / (float(sorted_logits[-1]) - minimum) if has_range else 0.0
    bucket_sizes = np.zeros(BUCKET_COUNT + 1, np.int32)
    for logit in sorted_logits:
        bucket_sizes[_compute_bucket_index(logit, minimum, buckets_per_unit) + 1] += 1
    bucket_offsets = np.cumsum(bucket_sizes)
    buckets = np.empty(len(logits), np.int32)
    for row in range(len(logits)):
        buckets[row] = _compute_bucket_index(logits[row], minimum, buckets_per_unit)

    negative_counts = np.zeros((positive_count + 1, group_count), np.int64)
    false_alarms = np.zeros(group_count, np.int64)
    for row in range(len(logits)):
        if groups[row] != NO_INDEX:
            logit = logits[row]
            low, high = bucket_offsets[buckets[row]], bucket_offsets[buckets[row] + 1]
            while low < high:
                middle = (low + high) // 2
                if sorted_logits[middle] <= logit:
                    low = middle + 1
                else:
                    high = middle
            negative_counts[low, groups[row]] += 1
            false_alarms[groups[row]] += logit > 0
    for rank in range(positive_count - 1, -1, -1):
        for group in range(group_count):
            negative_counts[rank, group] += negative_counts[rank + 1, group]
    return negative_counts, false_alarms


@compile_function(fastmath=False, inline="always")
def _compute_bucket_index(logit: float, minimum: float, buckets_per_unit: float) -> int:
    return int(min(max((logit - minimum) * buckets_per_unit + 1.0, 0.0), BUCKET_COUNT - 1.0))
