"""Coverage and width of a study's interval, in seeded simulations. `pytest -s` prints the figures."""

import functools

import numpy as np
import pytest

from fsl.analysis.pooling import StudyDesign, estimate_pooled_mean
from fsl.evaluation.intervals import estimate_mean

TRIAL_COUNT, CLASS_COUNT = 1_000, 40
# The seed count, the fold count, and whether each seed draws other test classes.
DESIGNS = {
    "2 folds": (1, 2, True),
    "5 folds": (1, 5, True),
    "2 seeds": (2, 1, True),
    "5 seeds": (5, 1, True),
    "3 seeds of 5 folds": (3, 5, True),
    "3 seeds of the same 5 folds": (3, 5, False),
    "3 seeds of the same classes": (3, 1, False),
}
# The beta parameters of the classes' scores, and the standard deviation of a run's error.
# The first has the mean and spread of `calibrated` on ESC-50, and the largest spread of novel F between nightly runs.
SCENARIOS = {"ESC-50": (8, 13, 0.01), "skewed": (1, 4, 0.01), "large run error": (8, 13, 0.025)}
CASES = [(design, "ESC-50") for design in DESIGNS] + [
    (design, scenario) for design in ("5 folds", "5 seeds") for scenario in ("skewed", "large run error")
]


@functools.cache
def simulate_studies(design_name, scenario_name):
    """Return the coverage and mean width of the study's interval, and the mean width of one of its runs' intervals."""
    (seed_count, fold_count, redraws_classes), (alpha, beta, run_deviation) = (
        DESIGNS[design_name],
        SCENARIOS[scenario_name],
    )
    rng = np.random.default_rng(0)
    seeds, intervals, run_widths = np.repeat(range(seed_count), fold_count), [], []
    for _ in range(TRIAL_COUNT):
        class_means = rng.beta(alpha, beta, CLASS_COUNT)
        orders = [
            rng.permutation(CLASS_COUNT) if redraws_classes else np.arange(CLASS_COUNT) for _ in range(seed_count)
        ]
        folds = [fold for order in orders for fold in np.split(order, fold_count if fold_count > 1 else 4)[:fold_count]]
        test_classes = list(map(frozenset, folds))
        # Half of the variance of a run's error comes from its classes, so other seeds of that fold share it.
        fold_errors = {classes: rng.normal(0, run_deviation / np.sqrt(2)) for classes in test_classes}
        scores = np.full((len(folds), CLASS_COUNT), np.nan)
        for row, fold, classes in zip(scores, folds, test_classes, strict=True):
            fold_error = fold_errors[classes] if len(fold_errors) > 1 else rng.normal(0, run_deviation / np.sqrt(2))
            run_error = fold_error + rng.normal(0, run_deviation / np.sqrt(2))
            row[fold] = class_means[fold] + run_error + rng.normal(0, 0.02, len(fold))
        intervals.append(estimate_pooled_mean(scores, StudyDesign.from_factors(seeds, test_classes)).compute_interval())
        run_widths.append(np.ptp(estimate_mean(scores[0]).compute_interval()))
    low, high = np.transpose(intervals)
    expected = alpha / (alpha + beta)
    return np.mean((low <= expected) & (expected <= high)), np.mean(high - low), np.mean(run_widths)


@pytest.mark.slow
@pytest.mark.parametrize(("design_name", "scenario_name"), CASES)
def test_study_interval_covers_true_mean(design_name, scenario_name):
    coverage, width, run_width = simulate_studies(design_name, scenario_name)
    print(f"\n{design_name}, {scenario_name}: coverage {coverage:.1%}, {width / run_width:.2f} times a run's width")
    assert coverage >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize(("design_name", "scenario_name"), [case for case in CASES if "same classes" not in case[0]])
def test_study_interval_is_narrower_than_single_run(design_name, scenario_name):
    _, width, run_width = simulate_studies(design_name, scenario_name)
    assert width < run_width


def test_repeated_class_is_one_sample():
    class_means = np.linspace(0.2, 0.6, 10)
    design = StudyDesign.from_factors(range(4), ["the same classes"] * 4)
    pooled = estimate_pooled_mean(np.tile(class_means, (4, 1)), design)
    assert pooled.compute_interval() == pytest.approx(estimate_mean(class_means).compute_interval())


def test_repeated_class_has_same_weight_as_others():
    scores = np.array([[0.8, 0.2, np.nan], [0.6, np.nan, 0.3]])
    assert estimate_pooled_mean(scores, StudyDesign.from_factors([0, 1], "ab")).mean == pytest.approx(0.4)


def test_error_shared_by_classes_of_run_increases_standard_error():
    run_errors = np.array([-0.1, 0, 0.1])
    scores = 0.5 + run_errors[:, None] + np.zeros(10)
    estimate = estimate_pooled_mean(scores, StudyDesign.from_factors(range(3), "aaa"))
    assert estimate.standard_error == pytest.approx(estimate_mean(0.5 + run_errors).standard_error)
