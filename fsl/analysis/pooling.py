"""The mean of a score over a study's classes, seeds and folds."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fsl.evaluation.intervals import SCORE_BOUNDS, Bounds, MeanEstimate, estimate_mean

# Satterthwaite's formula gives fewer only where the estimated covariance is already large. In simulations of two
# runs, fewer widened the interval and left its coverage unchanged.
MIN_DEGREES_OF_FREEDOM = 5


@dataclass(frozen=True)
class StudyDesign:
    """Which of a study's runs can share an error, such as that of their base model or of their tuned threshold.

    Attributes:
        is_independent: Shape (runs, runs). True where two runs differ in seed and in test classes. A factor that is
            constant in the study is ignored.
        group_count: The largest number of mutually independent runs.
    """

    is_independent: NDArray[np.bool_]
    group_count: int

    @classmethod
    def from_factors(cls, seeds: Sequence[int], test_classes: Sequence[Hashable]) -> Self:
        """Return the design of runs with these `seeds` and sets of `test_classes`, one of each per run."""
        is_independent, level_counts = ~np.eye(len(seeds), dtype=bool), [len(seeds)]
        for factor in (seeds, test_classes):
            if (level_count := len(set(factor))) > 1:
                is_independent &= np.array([[first != second for first in factor] for second in factor])
                level_counts.append(level_count)
        return cls(is_independent, min(level_counts))


def compute_run_weights(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the weight of each of `scores` (runs, classes) in the mean. Each scored class has the same total."""
    has_score = ~np.isnan(scores)
    weights: NDArray[np.float64] = has_score / np.maximum(has_score.sum(axis=0), 1)
    return weights / max(weights.sum(), 1)


def estimate_pooled_mean(
    scores: NDArray[np.float64], design: StudyDesign, bounds: Bounds = SCORE_BOUNDS
) -> MeanEstimate:
    """Estimate the mean over all classes, seeds and folds, of which `scores` is a sample.

    Each class is one sample, whose value is its mean over the runs that score it. The classes of a run share that
    run's error, so their mean covariance is added to the variance. Satterthwaite's formula gives the degrees of
    freedom of the sum.

    Args:
        scores: Shape (runs, classes): each class's mean over a run's episodes. NaN means no score.
        design: Which runs are independent.
        bounds: The range of a score.
    """
    scores = scores[:, ~np.isnan(scores).all(axis=0)]
    estimate = estimate_mean(np.nanmean(scores, axis=0), bounds)
    if estimate.sample_count < 2:
        return estimate
    covariance = _estimate_class_covariance(scores - estimate.mean, design.is_independent)
    if covariance <= np.finfo(float).eps:
        return estimate
    class_variance = estimate.standard_error**2
    variance = class_variance + covariance
    degrees_of_freedom = variance**2 / (
        class_variance**2 / (estimate.sample_count - 1) + covariance**2 / (design.group_count - 1)
    )
    sample_count = min(max(round(degrees_of_freedom), MIN_DEGREES_OF_FREEDOM) + 1, estimate.sample_count)
    return replace(estimate, standard_error=math.sqrt(variance), sample_count=sample_count)


def _estimate_class_covariance(residuals: NDArray[np.float64], is_independent: NDArray[np.bool_]) -> float:
    """Return an unbiased estimate of the covariance between two classes' means, from `residuals` (runs, classes).

    Half the squared difference between scores of two classes is expected to be their variance minus their covariance.
    So the covariance is the mean of that over pairs from independent runs, minus its mean over all pairs.
    """
    weights = compute_run_weights(residuals)
    first_moments = weights * np.nan_to_num(residuals)
    second_moments = first_moments * np.nan_to_num(residuals)

    def sum_class_pairs(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
        """Sum the products over pairs of different classes. The result has shape (runs, runs)."""
        return np.outer(first.sum(axis=1), second.sum(axis=1)) - first @ second.T

    pair_weights = sum_class_pairs(weights, weights)
    half_squares = sum_class_pairs(second_moments, weights) - sum_class_pairs(first_moments, first_moments)
    independent_weight = pair_weights[is_independent].sum()
    if independent_weight <= np.finfo(float).eps:
        return 0.0
    return float(half_squares[is_independent].sum() / independent_weight - half_squares.sum() / pair_weights.sum())
