"""Fitting a class against unlabelled audio that may contain it, and deriving its threshold from that audio's scores.

The background's weight rises in steps, and each step leaves out the rows that the previous one detected. So the
events of a common class don't suppress it, and sounds that only resemble a class do become negatives. All scores
here are fractions of the examples' own score.
"""

import math

import numpy as np
from torch import Tensor

from fsl.tagging.ridge import ClassRegression, Positives, RidgeFit, Rows, SharedNegatives

# The sum of the weights of the background's rows grows with the frames that they were sampled from, between limits.
MIN_TOTAL_WEIGHT, MAX_TOTAL_WEIGHT, FRAME_WEIGHT = 10, 1_500, 0.025
# Neighboring frames are alike, so the few rows of a short recording must not count as much as a long one's.
MAX_ROW_WEIGHT = 0.2
# Each pair is for short, then sustained sounds. Short frames resemble a class by chance more often.
SPREAD_MULTIPLES = (17, 14)
# If most of the background is above this when none of it is a negative, the class itself fills it.
FILLED_SCORES = (0.55, 0.4)
PRIOR_SPREAD, PRIOR_ROW_COUNT = 0.045, 20
# A higher median is due to the class itself.
MAX_NULL_MEDIAN = 0.2
# Less audio has fewer chances of a false alarm, so the threshold follows its weight a little, down to this weight.
MIN_THRESHOLD_WEIGHT, WEIGHT_EXPONENT = 100, 0.195
# Unseen events score about as left-out examples do, so the threshold follows those a little, within these limits.
MIN_LEFT_OUT_SCORE, TYPICAL_LEFT_OUT_SCORE, MAX_LEFT_OUT_SCORE, LEFT_OUT_EXPONENT = 0.2, 0.4, 0.6, 0.1
# Counter-examples remove the likeliest false alarms, so this many of them lower the threshold by this fraction.
FULL_COUNTEREXAMPLE_COUNT, COUNTEREXAMPLE_DISCOUNT = 12, 0.2
# The minimum threshold as a fraction of the left-out score, by frame count. A short background has few other sounds.
FRAME_COUNTS, MIN_LEFT_OUT_RATIOS = (0, 2_500), (0.55, 0.3)
# For short, then sustained sounds. An abrupt change between two noises resembles a sustained sound up to its minimum.
MIN_THRESHOLDS, MAX_THRESHOLD = (0.22, 0.45), 0.8


def fit_class(
    shared: SharedNegatives, positives: Positives, negatives: Rows, *, counterexample_count: int, is_sustained: bool
) -> tuple[RidgeFit, float]:
    """Return the fit, and the score at which an event is reported by default."""
    regression, row_count = ClassRegression(shared, positives, negatives), shared.background_count
    final_weight = min(MAX_TOTAL_WEIGHT, MIN_TOTAL_WEIGHT + FRAME_WEIGHT * shared.frame_count)
    fit, limit = regression.fit_weights(0, None, math.inf), math.inf
    scores, spread = fit.shared_scores[len(shared.synthetic.points) :], PRIOR_SPREAD
    multiple = SPREAD_MULTIPLES[is_sustained]
    if row_count and scores.quantile(0.25) < FILLED_SCORES[is_sustained]:
        for total_weight in (MIN_TOTAL_WEIGHT, math.sqrt(MIN_TOTAL_WEIGHT * final_weight), final_weight):
            fit = regression.fit_weights(min(MAX_ROW_WEIGHT, total_weight / row_count), fit, limit)
            scores = fit.shared_scores[len(shared.synthetic.points) :]
            spread = _estimate_spread(scores)
            limit = min(MAX_THRESHOLD, multiple * spread + min(MAX_NULL_MEDIAN, float(scores.median())))
    left_out_score = float(fit.leave_one_out_scores @ positives.shares)
    threshold = _derive_threshold(multiple * spread, left_out_score, final_weight)
    threshold *= 1 - COUNTEREXAMPLE_DISCOUNT * min(1, counterexample_count / FULL_COUNTEREXAMPLE_COUNT)
    minimum = left_out_score * float(np.interp(shared.frame_count, FRAME_COUNTS, MIN_LEFT_OUT_RATIOS))
    return fit, min(max(threshold, minimum, MIN_THRESHOLDS[is_sustained]), MAX_THRESHOLD)


def _derive_threshold(null_limit: float, left_out_score: float, background_weight: float) -> float:
    bounded_score = min(max(left_out_score, MIN_LEFT_OUT_SCORE), MAX_LEFT_OUT_SCORE)
    threshold = null_limit * (bounded_score / TYPICAL_LEFT_OUT_SCORE) ** LEFT_OUT_EXPONENT
    return float(threshold * (max(background_weight, MIN_THRESHOLD_WEIGHT) / MAX_TOTAL_WEIGHT) ** WEIGHT_EXPONENT)


def _estimate_spread(scores: Tensor) -> float:
    """Return the median distance of the scores below 0, which the class's own events don't change."""
    distances = -scores[scores < 0]
    total = len(distances) * float(distances.median()) if len(distances) else 0
    return (total + PRIOR_ROW_COUNT * PRIOR_SPREAD) / (len(distances) + PRIOR_ROW_COUNT)
