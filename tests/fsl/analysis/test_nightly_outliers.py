import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

from flows.schedule import load_nightly
from fsl.analysis.nightly_outliers import (
    NightlyResult,
    describe_night,
    describe_outliers,
)
from fsl.config.loading import load_experiment
from fsl.runs.series import compute_series_id
from tests.fsl.runs.builders import read_stored_record

# Standard deviations from real nightly runs; docs/service.md says how they were measured.
STANDARD_DEVIATIONS = {"base F": 0.024, "prototype novel F": 0.009, "dfsl novel F": 0.007, "logistic novel F": 0.005}


def draw_scores(rng):
    return {name: 0.3 + rng.normal(0, deviation) for name, deviation in STANDARD_DEVIATIONS.items()}


@pytest.mark.slow
def test_false_positive_rate_is_at_most_five_percent():
    rng, flagged = np.random.default_rng(0), []
    for _ in range(150):
        history = []
        for _ in range(47):
            scores = draw_scores(rng)
            history.append(NightlyResult(scores, bool(describe_outliers(scores, history))))
        flagged.append([result.is_flagged for result in history])
    flagged = np.array(flagged)
    print(f"\nfalse positive rate: {flagged[:, 7:].mean():.1%}")
    assert 0 < flagged[:, 7:].mean() <= 0.05


@pytest.mark.parametrize(
    ("degraded_names", "min_detection_rate"),
    [
        (list(STANDARD_DEVIATIONS)[1:], 0.99),
        (["logistic novel F"], 0.99),
        (["dfsl novel F"], 0.95),
        (["prototype novel F"], 0.8),
    ],
)
@pytest.mark.slow
def test_drop_of_0_05_is_detected_with_minimum_history(degraded_names, min_detection_rate):
    rng, is_detected = np.random.default_rng(0), []
    for _ in range(1_000):
        history = [NightlyResult(draw_scores(rng), False) for _ in range(7)]
        scores = {name: score - 0.05 * (name in degraded_names) for name, score in draw_scores(rng).items()}
        is_detected.append(any(flag.startswith(tuple(degraded_names)) for flag in describe_outliers(scores, history)))
    print(f"\ndetection rate for {degraded_names}: {np.mean(is_detected):.1%}")
    assert np.mean(is_detected) >= min_detection_rate


@pytest.mark.parametrize(("history_length", "expected"), [(6, 0), (7, 1)])
def test_outlier_detection_requires_seven_earlier_runs(history_length, expected):
    history = [NightlyResult({"base F": 0.5}, False)] * history_length
    assert len(describe_outliers({"base F": 0.1}, history)) == expected


def test_flagged_run_does_not_mask_next_outlier():
    rng = np.random.default_rng(1)
    outlier = draw_scores(rng) | {"base F": 0.1}
    assert describe_outliers(
        outlier, [*(NightlyResult(draw_scores(rng), False) for _ in range(7)), NightlyResult(outlier, True)]
    )


def test_series_id_ignores_mix_seed():
    first, second = (compute_series_id(load_nightly("demo", ["seed=3"], mix_seed)) for mix_seed in (4, 5))
    assert first == second != compute_series_id(load_experiment("demo"))


CONDITIONS_OF_0_2_0 = "support.conditions=mono,poly,mono-low-snr,mono-high-snr"


def make_summary(experiment, f_measure, any_f_measure=None):
    conditions = experiment.support.conditions
    means = [any_f_measure if name == "any" and any_f_measure else f_measure for name in conditions]
    cell = {"encoder": experiment.encoders[0], "method": "dfsl", "classes": "novel", "stratum": "all"}
    return pd.DataFrame({"support": conditions, "mean": means, "metric": "f_measure", **cell})


def write_history(home, experiment):
    """Write seven nightly runs with novel F 0.5, under a series id that another release computed."""
    for day in range(1, 8):
        scores = {f"{experiment.encoders[0]} dfsl novel F": 0.5}
        night = {"series": "outdated", "date": f"2027-01-0{day}", "scores": scores, "flags": []}
        directory = home / "runs" / f"2027010{day}-020000-000000-demo"
        directory.mkdir(parents=True)
        record = read_stored_record() | {"config": experiment.model_dump(mode="json"), "night": night}
        (directory / "record.json").write_text(json.dumps(record))


def evaluate_next_run(home, overrides, *scores):
    """Return the history length and the flag count of the run after those of `write_history`."""
    experiment = load_nightly("demo", overrides, 8)
    night = describe_night(home, experiment, date(2027, 1, 8), make_summary(experiment, *scores))
    return night["earlier_nights"], len(night["flags"])


@pytest.mark.parametrize("settings", [["encoders=openl3", "weights.openl3={}"], ["encoders=hf:{}"]])
@pytest.mark.parametrize("change", ["name", "symlink"])
def test_history_is_preserved_when_checkpoint_path_changes(tmp_path, settings, change):
    old_path, new_path, link = (tmp_path / name for name in ("epoch 1", "epoch 2", "current"))
    old_path.mkdir()
    new_path.mkdir()
    link.symlink_to(old_path)
    write_history(tmp_path, load_nightly("demo", [setting.format(link) for setting in settings], 1))
    link.unlink()
    link.symlink_to(new_path)
    overrides = [setting.format(link if change == "symlink" else new_path) for setting in settings]
    assert evaluate_next_run(tmp_path, overrides, 0.1) == (7, 1)
    assert evaluate_next_run(tmp_path, overrides, 0.5) == (7, 0)


def test_history_includes_runs_with_previous_default_grid(tmp_path):
    write_history(tmp_path, load_nightly("demo", [CONDITIONS_OF_0_2_0], 1))
    assert evaluate_next_run(tmp_path, [], 0.5, 0.9) == (7, 0)
    assert evaluate_next_run(tmp_path, [], 0.1) == (7, 1)


@pytest.mark.parametrize("override", ["encoders=conv4", "support.conditions=mono", "support.sizes=7"])
def test_history_excludes_other_experiments(tmp_path, override):
    write_history(tmp_path, load_nightly("demo", [], 1))
    assert evaluate_next_run(tmp_path, [override], 0.1) == (0, 0)


def test_history_excludes_run_with_invalid_config(tmp_path):
    write_history(tmp_path, load_nightly("demo", [], 1))
    path = min(tmp_path.glob("runs/*/record.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"config": {"seed": "x"}}))
    assert evaluate_next_run(tmp_path, [], 0.5) == (6, 0)
