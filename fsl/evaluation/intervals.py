"""The confidence interval of a mean of bounded scores. Summaries, contrasts and charts all use this one method."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

ERROR_RATE = 0.05
# A few samples can't reveal skewness, so the linear interval divides its error rate by 1 + this / sample_count².
SMALL_SAMPLE_CORRECTION = 8
# Relative to the range: differences below this are rounding errors.
TOLERANCE = 1e-12

type Bounds = tuple[float, float]
SCORE_BOUNDS: Bounds = (0.0, 1.0)


@dataclass(frozen=True)
class MeanEstimate:
    """The mean of `sample_count` independent samples, each of which lies within `bounds`."""

    mean: float
    standard_error: float
    skewness: float
    sample_count: int
    bounds: Bounds

    def compute_interval(self, comparison_count: int = 1) -> Bounds:
        """Return an interval within `bounds`, or NaNs for fewer than two samples.

        It is the union of two Student's t intervals. The one on the logit scale allows for the skewness that a
        nearby bound causes. The one on the linear scale is extended towards the observed skewness.

        Args:
            comparison_count: How many intervals must hold together with 95% confidence (Bonferroni).
        """
        count = self.sample_count
        if count < 2:
            return math.nan, math.nan
        minimum, maximum = self.bounds
        span, tail = maximum - minimum, ERROR_RATE / (2 * comparison_count)
        mean, error = (self.mean - minimum) / span, self.standard_error / span
        if min(mean, 1 - mean) < TOLERANCE:
            # All samples equal one bound, so they have no variance. This is the exact binomial limit.
            limit = tail ** (1 / count)
            limits = [0.0, 1 - limit] if mean < 0.5 else [limit, 1.0]
        elif error == 0:
            return self.mean, self.mean
        else:
            logit_half_width = -special.stdtrit(count - 1, tail) * error / (mean * (1 - mean))
            half_width = -special.stdtrit(count - 1, tail / (1 + SMALL_SAMPLE_CORRECTION / count**2)) * error
            # The first Cornish-Fisher term of the t statistic's quantile.
            shift = error * self.skewness * (2 * special.ndtri(tail) ** 2 + 1) / (6 * math.sqrt(count))
            limits = [
                special.expit(special.logit(mean) - logit_half_width),
                special.expit(special.logit(mean) + logit_half_width),
                mean - half_width + min(shift, 0),
                mean + half_width + max(shift, 0),
            ]
        return float(minimum + span * max(min(limits), 0)), float(minimum + span * min(max(limits), 1))


def estimate_mean(samples: NDArray[np.float64], bounds: Bounds = SCORE_BOUNDS) -> MeanEstimate:
    """Estimate the mean of independent `samples`, with shape (samples,). NaNs are omitted."""
    samples = samples[~np.isnan(samples)]
    count = len(samples)
    mean = float(samples.mean()) if count else math.nan
    if count < 2:
        return MeanEstimate(mean, math.nan, 0.0, count, bounds)
    deviation = float(samples.std(ddof=1))
    if deviation < TOLERANCE:
        return MeanEstimate(mean, 0.0, 0.0, count, bounds)
    skewness = float((((samples - mean) / deviation) ** 3).sum()) * count / ((count - 1) * max(count - 2, 1))
    return MeanEstimate(mean, deviation / math.sqrt(count), skewness, count, bounds)


def estimate_class_mean(scores: NDArray[np.float64], bounds: Bounds = SCORE_BOUNDS) -> MeanEstimate:
    """Estimate the mean over all classes and episodes, of which `scores` is a sample.

    Args:
        scores: Shape (episodes, classes). NaN means no score.
        bounds: The range of a score.
    """
    class_means, residuals = _split_class_means(scores)
    estimate = estimate_mean(class_means, bounds)
    episode_count, class_count = residuals.shape
    if min(episode_count, class_count) < 2:
        return estimate
    # Two-way random effects. The class means include the noise that is independent between classes, so only an
    # episode effect that the classes share is added.
    independent_variance = float(np.nanmean(residuals**2)) / ((episode_count - 1) * class_count)
    episode_variance = estimate_mean(np.nanmean(residuals, axis=1)).standard_error ** 2
    variance = max(estimate.standard_error**2, independent_variance) + max(episode_variance - independent_variance, 0)
    return replace(estimate, standard_error=math.sqrt(variance))


def estimate_episode_mean(scores: NDArray[np.float64], bounds: Bounds = SCORE_BOUNDS) -> MeanEstimate:
    """Estimate the mean over episodes, with the classes fixed. `scores` has shape (episodes, classes)."""
    class_means, residuals = _split_class_means(scores)
    mean = float(class_means.mean())
    return replace(estimate_mean(mean + np.nanmean(residuals, axis=1), bounds), mean=mean)


def _split_class_means(scores: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each class's mean, and the residuals. Episodes and classes with no score are omitted."""
    has_score = ~np.isnan(scores)
    scores = scores[has_score.any(axis=1)][:, has_score.any(axis=0)]
    class_means = np.nanmean(scores, axis=0)
    return class_means, scores - class_means
