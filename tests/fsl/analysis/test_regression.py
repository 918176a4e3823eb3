"""The regression gate. `pytest -s` prints its simulated error rates."""

import json

import numpy as np
import pandas as pd
import pytest

from fsl.analysis.nightly_outliers import compare_with_history, describe_regression, describe_untested_cells
from fsl.analysis.regression import compare_for_gate, compare_with_baseline, describe_powerless_cells, find_regressions
from fsl.analysis.replicates import PooledRun, Replicate, ScoreTable, estimate_change
from fsl.errors import ShotcallerError
from shotcaller.cli.main import main
from tests.fsl.analysis.simulated_runs import CLASS_SCORES, publish_simulated_run

# Novel F in a full `esc50` run of whisper-tiny, with 10 classes and 100 episodes: its mean, and its standard
# deviations between classes, between episodes, and of the residuals. The last cell is the noisiest that was measured.
ESC50_CELLS = {
    "prototype, 5 mono": (0.109, 0.016, 0.003, 0.009),
    "logistic, 5 mono": (0.182, 0.045, 0.022, 0.046),
    "calibrated, 5 mono": (0.388, 0.105, 0.015, 0.048),
    "calibrated, 30 mono": (0.441, 0.103, 0.010, 0.034),
    "dfsl, 5 poly": (0.128, 0.065, 0.027, 0.093),
}
# The default grid has 80 cells, each with a base and a novel score.
NOVEL_CELL_COUNT, TRIAL_COUNT = 80, 400


def simulate_upper_limits(cell_name):
    """Return the upper limit of the change, in each trial, between two runs that differ only in their draws."""
    mean, class_deviation, episode_deviation, residual_deviation = ESC50_CELLS[cell_name]
    rng, limits = np.random.default_rng(0), []
    for _ in range(TRIAL_COUNT):
        class_means = rng.normal(mean, class_deviation, 10)
        scores = (
            class_means
            + rng.normal(0, episode_deviation, (2, 100, 1))
            + rng.normal(0, residual_deviation, (2, 100, 10))
        )
        first, second = ([Replicate(PooledRun(None), frozenset(), pd.DataFrame(side))] for side in scores)
        limits.append(estimate_change(first, second)[1].compute_interval(2 * NOVEL_CELL_COUNT)[1])
    return np.array(limits)


@pytest.fixture(scope="module")
def upper_limits():
    return {name: simulate_upper_limits(name) for name in ESC50_CELLS}


def measure_failure_rate(upper_limits, drop):
    return len(find_regressions(pd.DataFrame({"high": upper_limits - drop, "change": 0}))) / len(upper_limits)


@pytest.mark.slow
def test_gate_rarely_fails_without_change(upper_limits):
    rate = NOVEL_CELL_COUNT * measure_failure_rate(np.concatenate(list(upper_limits.values())), 0)
    print(f"\nno change: the gate fails at most {rate:.1%} of comparisons of {NOVEL_CELL_COUNT} cells")
    assert rate <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("cell_name", ESC50_CELLS)
def test_gate_detects_drop_in_single_cell(upper_limits, cell_name):
    rate = measure_failure_rate(upper_limits[cell_name], 0.05)
    print(f"\n{cell_name}: a drop of 0.05 fails the gate in {rate:.1%} of comparisons")
    assert rate >= 0.9


def simulate_gate(class_count, drop, trial_count=100):
    """Return the rates of regressions and of inconclusive results in the noisiest cell, with the same draws."""
    mean, class_deviation, episode_deviation, residual_deviation = ESC50_CELLS["dfsl, 5 poly"]
    rng, results = np.random.default_rng(0), []
    for _ in range(trial_count):
        class_means = rng.normal(mean, class_deviation, class_count).clip(0.06)
        noise = rng.normal(0, episode_deviation, (2, 100, 1)) + rng.normal(0, residual_deviation, (2, 100, class_count))
        first, second = (
            ScoreTable(["classes"], {("novel",): [Replicate(PooledRun(None), frozenset(), pd.DataFrame(scores))]})
            for scores in (class_means + noise[0], class_means + noise[1] - drop)
        )
        results.append(compare_for_gate(first, second, "f_measure", 0.01))
    inconclusive_count = sum(describe_powerless_cells(result) is not None for result in results)
    return len(find_regressions(pd.concat(results))) / trial_count, inconclusive_count / trial_count


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3, 10])
def test_gate_with_same_draws_rarely_fails_without_change(class_count):
    rates = simulate_gate(class_count, 0)
    print(f"\n{class_count} classes, no change: {rates[0]:.0%} regress, {rates[1]:.0%} are inconclusive")
    assert sum(rates) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3, 10])
def test_gate_with_same_draws_detects_drop(class_count):
    rate, _ = simulate_gate(class_count, 0.05)
    print(f"\n{class_count} classes: a drop of 0.05 fails the gate in {rate:.0%} of comparisons")
    assert rate >= 0.9


@pytest.mark.parametrize(
    ("baseline_score", "low", "change", "high", "is_powerless"),
    [
        (0.5, -1, 0, 1, True),
        (0.5, -1, -0.45, 0.1, True),
        (0.5, np.nan, 0, np.nan, True),
        (0.5, -0.1, 0, 0.1, False),
        (0.1, 0.1, 0.4, 0.7, False),
        (0.005, -0.1, 0, 0.1, False),
    ],
)
def test_cell_is_powerless_if_drop_to_zero_would_pass(baseline_score, low, change, high, is_powerless):
    row = {"classes": "novel", "A": baseline_score, "B": baseline_score + change, "change": change}
    assert bool(describe_powerless_cells(pd.DataFrame([row | {"low": low, "high": high}]))) == is_powerless


def publish_encoders(home, drops_by_encoder, **options):
    scores = {(encoder, "dfsl"): CLASS_SCORES - drop for encoder, drop in drops_by_encoder.items()}
    return publish_simulated_run(home, scores, **options)


@pytest.mark.parametrize(
    ("baseline_encoders", "drops_by_encoder"),
    [
        (["hf:/a"], {"hf:/a": 0.2}),
        (["hf:/a"], {"hf:/b": 0.2}),
        (["whisper-tiny"], {"hf:/b": 0.2}),
        (["logmel", "hf:/a"], {"hf:/b": 0.2, "logmel": 0}),
        (["logmel", "hf:/a"], {"hf:/b": 0.2}),
        (["hf:/a", "hf:/b"], {"hf:/c": 0, "hf:/d": 0.2}),
    ],
)
def test_gate_fails_worse_checkpoint_under_any_name(tmp_path, baseline_encoders, drops_by_encoder):
    baseline = publish_encoders(tmp_path, dict.fromkeys(baseline_encoders, 0))
    regressions = find_regressions(
        compare_with_baseline(baseline, publish_encoders(tmp_path, drops_by_encoder, seed=1))
    )
    assert [name.split(" / ")[-1] for name in regressions.encoder] == [max(drops_by_encoder, key=drops_by_encoder.get)]


@pytest.mark.parametrize(
    ("novel_scores", "first_class", "message"),
    [
        ({("hf:/a", "logistic"): CLASS_SCORES}, 0, "no scored cell in common"),
        ({("hf:/a", "dfsl"): CLASS_SCORES}, 10, "score different classes"),
        ({("hf:/b", "dfsl"): CLASS_SCORES, ("hf:/c", "dfsl"): CLASS_SCORES}, 0, "It is ambiguous"),
    ],
)
def test_gate_rejects_untestable_runs(tmp_path, novel_scores, first_class, message):
    baseline = publish_encoders(tmp_path, {"hf:/a": 0})
    with pytest.raises(ShotcallerError, match=message):
        compare_with_baseline(baseline, publish_simulated_run(tmp_path, novel_scores, first_class=first_class))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("gate")
    publish_encoders(home, {"logmel": 0}, name="old")
    publish_encoders(home, {"logmel": 0.05}, name="new", seed=1)
    # Simulated runs store no support draws, so only the cells within one run have the same draws.
    scores = {("logmel", "dfsl"): np.array([0.6, 0.4]), ("logmel", "logistic"): np.array([0.3, 0.3])}
    publish_simulated_run(home, scores, name="two-classes")
    publish_simulated_run(home, {("logmel", "dfsl"): np.array([0.3, 0.3])}, name="other-draws", seed=1)
    return home


@pytest.fixture
def run_compare(home, monkeypatch):
    monkeypatch.setattr("shotcaller.cli.main.install_termination_handlers", lambda: None)
    return lambda *arguments: main(["compare", *arguments, "--home", str(home)])


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        ("old new", 0),
        ("old new --fail-on-regression", 3),
        ("new old --fail-on-regression", 0),
        ("old new --fail-on-regression --tolerance 0.06", 0),
        ("old new --fail-on-regression --tolerance nan", 1),
        ("old new --tolerance 0.06", 2),
        ("old", 2),
        ("two-classes --between method=dfsl,logistic --fail-on-regression", 3),
        ("two-classes --between method=logistic,dfsl --fail-on-regression", 0),
        ("two-classes other-draws --fail-on-regression", 1),
    ],
)
def test_compare_exit_code(run_compare, arguments, expected_code):
    assert run_compare(*arguments.split()) == expected_code


def test_gate_names_powerless_cell(run_compare, capsys):
    run_compare("two-classes", "other-draws", "--fail-on-regression")
    message = capsys.readouterr().err
    assert "Inconclusive: 1 of 2 scores" in message
    assert "logmel dfsl disjoint n_support=5 mono, novel classes" in message


def test_gate_names_regressed_cell(run_compare, capsys):
    run_compare("old", "new", "--fail-on-regression", "--json")
    output = capsys.readouterr()
    assert "logmel dfsl disjoint n_support=5 mono, novel classes" in output.err
    assert [row["classes"] for row in json.loads(output.out)["regressions"]] == ["novel"]


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Eight nights whose scores have a standard deviation of 0.02."""
    home, drops = tmp_path_factory.mktemp("nights"), [-0.02, 0.02] * 4
    return [publish_encoders(home, {f"hf:/{index}": drop}, seed=index) for index, drop in enumerate(drops)]


@pytest.mark.parametrize(("drop", "expected_count"), [(0.04, 0), (0.15, 1)])
def test_nightly_gate_allows_for_variance_between_nights(nights, tmp_path, drop, expected_count):
    flags = describe_regression(compare_with_history(publish_encoders(tmp_path, {"hf:/new": drop}, seed=9), nights))
    assert ["hf:/new dfsl" in flag for flag in flags] == [True] * expected_count


@pytest.mark.parametrize(("night_count", "is_inconclusive"), [(1, True), (2, True), (8, False)])
def test_nightly_gate_reports_lack_of_power(nights, night_count, is_inconclusive):
    assert bool(describe_untested_cells(compare_with_history(nights[0], nights[:night_count]))) == is_inconclusive
