"""Coverage and width of the 95% interval, in seeded simulations. `pytest -s` prints the figures."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from fsl.analysis.contrasts import estimate_contrast
from fsl.evaluation.intervals import estimate_class_mean, estimate_episode_mean, estimate_mean

EPISODE_COUNT, TRIAL_COUNT = 20, 2_000
# Each distribution of the classes' true scores: the two beta parameters, and the lowest score.
DISTRIBUTIONS = {
    "mildly right-skewed": (2, 5, 0),
    "right-skewed": (1, 4, 0),
    "mostly near zero": (0.5, 2, 0),
    "left-skewed": (5, 1, 0),
    "skewed far from a bound": (1, 5, 0.3),
}


def simulate_scores(name, class_count, trial_count=TRIAL_COUNT, seed=0):
    """Return scores with shape (trials, episodes, classes), and their expected value."""
    alpha, beta, lowest = DISTRIBUTIONS[name]
    rng = np.random.default_rng(seed)
    class_means = lowest + (1 - lowest) * rng.beta(alpha, beta, (trial_count, 1, class_count))
    scores = rng.binomial(40, class_means, (trial_count, EPISODE_COUNT, class_count)) / 40
    return scores, lowest + (1 - lowest) * alpha / (alpha + beta)


def measure_coverage(intervals, expected):
    return np.mean([low <= expected <= high for low, high in intervals])


def compute_bootstrap_width(scores, rng):
    """Return the width of 0.2.0's interval: the expanded percentile bootstrap over classes and episodes."""
    episode_weights, class_weights = (rng.multinomial(n, np.full(n, 1 / n), 2_000) / n for n in scores.shape)
    count = scores.shape[1]
    tail = special.ndtr(special.stdtrit(count - 1, 0.025) * np.sqrt(count / (count - 1)))
    return np.ptp(np.quantile((episode_weights @ scores * class_weights).sum(axis=1), [tail, 1 - tail]))


@pytest.mark.parametrize("class_count", [2, 3, 4, 5, 7, 10, 20])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.slow
def test_interval_covers_the_mean_of_skewed_scores(name, class_count):
    trials, expected = simulate_scores(name, class_count)
    coverage = measure_coverage((estimate_class_mean(scores).compute_interval() for scores in trials), expected)
    print(f"\n{name}, {class_count} classes: coverage {coverage:.1%}")
    assert coverage >= 0.93


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.slow
def test_width_ratio_to_bootstrap_is_bounded_at_ten_classes(name):
    (trials, _), rng = simulate_scores(name, 10, trial_count=200), np.random.default_rng(0)
    width = np.mean([np.ptp(estimate_class_mean(scores).compute_interval()) for scores in trials])
    ratio = width / np.mean([compute_bootstrap_width(scores, rng) for scores in trials])
    print(f"\n{name}: width ratio {ratio:.2f}")
    assert ratio <= 1.25


@pytest.mark.parametrize("class_count", [2, 3, 5, 10, 20])
@pytest.mark.parametrize("is_paired", [True, False])
@pytest.mark.slow
def test_contrast_covers_the_difference_of_skewed_scores(class_count, is_paired):
    first_trials, first_mean = simulate_scores("right-skewed", class_count, 1_000)
    second_trials, second_mean = simulate_scores("left-skewed", class_count, 1_000, seed=1)
    intervals = []
    for first, second in zip(first_trials, second_trials, strict=True):
        terms = [(1, pd.DataFrame(first)), (-1, pd.DataFrame(second))]
        intervals.append(
            (estimate_contrast(terms) if is_paired else estimate_contrast(terms[:1], terms[1:])).compute_interval()
        )
    coverage = measure_coverage(intervals, first_mean - second_mean)
    print(f"\ndifference, paired {is_paired}, {class_count} classes: coverage {coverage:.1%}")
    assert coverage >= 0.93


def test_difference_interval_is_bounded_by_the_metrics_range():
    first, second = pd.DataFrame([[0.9, 0.1]]), pd.DataFrame([[0.1, 0.9]])
    assert estimate_contrast([(1, first), (-1, second)]).compute_interval(50) == (-1, 1)


def test_score_interval_is_bounded_by_the_metrics_range():
    assert estimate_mean(np.array([0.1, 0.9])).compute_interval() == (0, 1)


def test_all_zero_scores_have_exact_binomial_interval():
    assert estimate_mean(np.zeros(10)).compute_interval() == pytest.approx((0, 0.3085), abs=1e-4)


def test_one_class_has_no_interval():
    assert np.isnan(estimate_class_mean(np.array([[0.2], [0.4]])).compute_interval()).tolist() == [True, True]


def test_interval_covers_mean_with_shared_episode_effect():
    rng = np.random.default_rng(0)
    trials = 0.5 + rng.normal(0, 0.1, (1_000, EPISODE_COUNT, 1)) + rng.normal(0, 0.01, (1_000, EPISODE_COUNT, 10))
    assert measure_coverage((estimate_class_mean(scores).compute_interval() for scores in trials), 0.5) >= 0.93


def test_episode_interval_covers_the_mean_of_the_same_classes():
    class_means = np.linspace(0.05, 0.6, 10)
    trials = np.random.default_rng(0).binomial(40, class_means, (1_000, EPISODE_COUNT, 10)) / 40
    intervals = (estimate_episode_mean(scores).compute_interval() for scores in trials)
    assert 0.93 <= measure_coverage(intervals, class_means.mean()) <= 0.98
