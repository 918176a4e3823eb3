"""Each setting that replaces a method's constant affects that method."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.episodes import draw_episodes
from benchmarks.run_context import load_run_context
from fsl.config.loading import load_experiment
from fsl.methods.base import SupportsBaseScoring
from fsl.methods.episode_runner import compute_novel_f_measures
from fsl.methods.parameters import MethodParameters
from fsl.methods.spec import resolve_method
from fsl.methods.tuning import sweep_thresholds

OVERRIDES = [
    "retrain.steps=3",
    "logistic.negatives=30",
    "dfsl={max_steps=1}",
    "protonet={max_steps=1, validation_tasks=1}",
    "self_training.matches=10",
]
CONFIGURABLE_METHODS = ("prototype", "dfsl", "logistic", "calibrated", "self-training", "retrain", "protonet")


@pytest.fixture(scope="module")
def context(finished_run):
    return load_run_context(finished_run)


@pytest.fixture(scope="module")
def episodes(context):
    return draw_episodes(context, "novel-val", size=2, condition="mono", episode_count=2, seed=0)


@pytest.fixture(scope="module")
def fit_method(context, episodes):
    """A function that fits a method, and returns its learner and the fit."""

    def fit_learner(name, *overrides):
        spec = resolve_method(name, load_experiment("demo", [*OVERRIDES, *overrides]))
        method, parameters = spec.load_method(), MethodParameters(2, "mono", spec.options, 0, episodes)
        result = method.fit(context, parameters, episodes)
        return method.create_learner(context, parameters, result.state), result

    return cache(fit_learner)


@pytest.fixture(scope="module")
def compute_logits(context, episodes):
    """A function that returns a learner's logits in the first episode."""
    return torch.no_grad()(
        lambda learner: learner.learn_detectors(episodes.support[:1], range(1))(context.get_queries("val"))
    )


@pytest.mark.parametrize("name", CONFIGURABLE_METHODS)
def test_fitting_is_deterministic(fit_method, compute_logits, name):
    assert compute_logits(fit_method(name)[0]).equal(compute_logits(fit_method.__wrapped__(name)[0]))


@pytest.mark.parametrize(
    "override",
    [
        "calibrated.reliability_power=0",
        "calibrated.variance_floor=1",
        "calibrated.shrinkage=1",
        "calibrated.half_weight_variance=2",
        "calibrated.min_direction_weight=1",
        "calibrated.dimensions=20",
        "calibrated.support_fraction=0",
        "calibrated.cohort_shrinkage=1",
        "calibrated.base_penalty=0",
        "calibrated.neighbor_penalty=0",
        "calibrated.temperature_scale=2",
        "calibrated.whitening_clips=100",
        "calibrated.input=features",
        "dfsl.validation_queries=100",
        "dfsl.query_matrix=true",
        "dfsl.input=embeddings",
        "logistic.alpha=0.1",
        "logistic.normalize=true",
        "logistic.support_negatives=true",
        "logistic.input=embeddings",
        "protonet.ways=2",
        "protonet.shots=2",
        "protonet.queries=2",
        "protonet.validation_tasks=2",
        "protonet.input=embeddings",
        "prototype.input=embeddings",
        "retrain.batch_size=8",
        "retrain.learning_rate=0.01",
        "retrain.input=embeddings",
        "self_training.matches=3",
        "self_training.rounds=1",
        "self_training.ridge=10",
        "self_training.input=features",
    ],
)
def test_setting_changes_method_output(fit_method, compute_logits, override):
    name = override.partition(".")[0].replace("_", "-")
    (learner, result), (default_learner, default_result) = fit_method(name, override), fit_method(name)
    assert not (
        compute_logits(learner).equal(compute_logits(default_learner)) and result.curve.equals(default_result.curve)
    )


@pytest.mark.parametrize("name", CONFIGURABLE_METHODS)
def test_tuned_threshold_shifts_only_novel_logits(fit_method, compute_logits, name):
    section = name.replace("-", "_")
    (fixed, _), (tuned, result) = (fit_method(name, f"{section}.threshold={mode}") for mode in ("fixed", "tuned"))
    shifts = compute_logits(fixed) - compute_logits(tuned)
    (threshold,) = result.tuning.query("setting == 'threshold' and chosen").value
    np.testing.assert_allclose(shifts[-2:], threshold, atol=1e-4)
    assert not shifts[:-2].any()


@pytest.mark.parametrize("name", ["prototype", "logistic", "dfsl"])
def test_tuned_baseline_is_at_least_as_good_on_validation_classes(fit_method, context, episodes, name):
    published, tuned = (
        compute_novel_f_measures(fit_method(method)[0], context.get_queries("val"), episodes)[0]
        for method in (name, f"{name}-tuned")
    )
    assert tuned >= published


def test_tuned_input_uses_input_with_best_score(fit_method, compute_logits):
    learner, result = fit_method("prototype-tuned")
    rows = result.tuning[result.tuning.setting.str.startswith("input=")]
    assert rows.f_measure[rows.chosen].item() == rows.f_measure.max()
    expected, _ = fit_method("prototype", f"prototype.{rows.setting[rows.chosen].item()}", "prototype.threshold=tuned")
    assert compute_logits(learner).equal(compute_logits(expected))


@pytest.mark.parametrize("name", ["prototype", "logistic"])
def test_embedding_input_preserves_base_logits(fit_method, context, name):
    learners = fit_method(name)[0], fit_method(name, f"{name}.input=embeddings")[0]
    assert all(isinstance(learner, SupportsBaseScoring) for learner in learners)
    first, second = (learner.build_base_detectors()(context.get_queries("val")) for learner in learners)
    assert first.equal(second)


@pytest.mark.parametrize("protocol", ["disjoint", "paper"])
def test_threshold_sweep_matches_scorer(fit_method, context, episodes, protocol):
    learner, episodes = fit_method("calibrated")[0], replace(episodes, protocol=protocol)
    thresholds = [-3.0, -1.0, 0.0, 2.0]
    expected = compute_novel_f_measures(learner, context.get_queries("val"), episodes, thresholds)
    assert len(set(expected)) > 2
    np.testing.assert_allclose(list(sweep_thresholds(learner, context, episodes, thresholds).values()), expected)
