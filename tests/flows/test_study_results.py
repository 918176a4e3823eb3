"""A study's summary, tables and comparisons, on runs with chosen scores."""

import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from flows.study_results import IncompleteStudyError, check_failures, publish_results
from fsl.analysis.comparison import compare_between, compare_results
from fsl.analysis.latex_tables import format_latex_tables
from fsl.analysis.references import format_bibtex
from fsl.analysis.replicates import list_pooled_runs
from fsl.analysis.summary_table import build_study_table
from fsl.config.loading import load_experiment
from fsl.config.study import load_study
from fsl.errors import ShotcallerError
from fsl.runs.study import find_run_or_study
from tests.fsl.analysis.simulated_runs import CLASS_SCORES, publish_simulated_run

pytestmark = pytest.mark.slow

SWEPT_KEY = "calibrated.shrinkage"
MARKUP_ENCODER = "hf:/models/100%_a&b#{c}"
# Under `logmel`, `calibrated` leads where the swept value is 1. The other encoder's rows are all equal.
GAIN = 0.1


@pytest.fixture(scope="module")
def plan():
    return load_study("esc50", sweeps=[f"{SWEPT_KEY}=0.1,1"], seeds=2, folds=2, name="shrinkage")


@pytest.fixture(scope="module")
def runs(plan, tmp_path_factory):
    home, runs = tmp_path_factory.mktemp("home"), {}
    for index, planned in enumerate(plan.runs):
        scores = {
            (name, method): CLASS_SCORES for name in ("logmel", MARKUP_ENCODER) for method in ("dfsl", "calibrated")
        }
        scores["logmel", "calibrated"] = CLASS_SCORES + GAIN * (planned.values[SWEPT_KEY] == 1)
        runs[planned.label] = publish_simulated_run(
            home, scores, experiment=planned.experiment, first_class=10 * planned.fold, seed=index
        )
    return runs


@pytest.fixture(scope="module")
def study(plan, runs):
    return publish_results(next(iter(runs.values())).home, plan, runs)


def select_novel_f(summary):
    return summary.query("classes == 'novel' and metric == 'f_measure'")


def test_summary_has_run_columns_with_swept_key(study):
    assert list(study.summary.columns) == [SWEPT_KEY, *study.runs[0].summary.columns, "run_count"]


def test_summary_counts_repeated_class_once(study):
    counts = study.summary[["classes", "n_classes", "run_count"]].drop_duplicates()
    assert counts.to_numpy().tolist() == [["base", 10, 4], ["novel", 20, 4]]


@pytest.mark.parametrize("column", ["mean", "chance_level"])
def test_summary_of_balanced_study_is_mean_of_runs(study, column):
    keys = [SWEPT_KEY, "encoder", "method", "classes", "metric"]
    summaries = pd.concat(item.run.summary.assign(**item.values) for item in list_pooled_runs(study))
    expected = summaries.groupby(keys)[column].mean()
    pd.testing.assert_series_equal(study.summary.set_index(keys)[column].sort_index(), expected)


def test_study_interval_is_narrower_than_run_interval(study):
    pooled, single = select_novel_f(study.summary), select_novel_f(study.runs[0].summary)
    assert (pooled.ci_high - pooled.ci_low).max() < (single.ci_high - single.ci_low).min()


def test_episode_interval_of_four_runs_has_half_the_width(study):
    pooled, single = (select_novel_f(table) for table in (study.summary, pd.concat(run.summary for run in study.runs)))
    widths = [(rows.episode_ci_high - rows.episode_ci_low).mean() for rows in (pooled, single)]
    assert widths[0] == pytest.approx(widths[1] / 2, rel=0.05)


def test_between_swept_values_finds_only_true_gain(study):
    results = compare_between(study, SWEPT_KEY, [0.1, 1])
    significant = results[results.verdict.str.endswith("higher")]
    assert significant[["encoder", "method", "classes", "paired by", "verdict"]].to_numpy().tolist() == [
        ["logmel", "calibrated", "novel", "runs", "B higher"]
    ]
    assert significant.change.item() == pytest.approx(GAIN, abs=0.005)


@pytest.mark.parametrize(
    ("key", "values"), [("method", ["dfsl", "calibrated"]), ("encoders", [MARKUP_ENCODER, "logmel"])]
)
def test_between_cells_is_tested_at_each_swept_value(study, key, values):
    results = compare_between(study, key, values)
    assert results[results.verdict == "B higher"][SWEPT_KEY].tolist() == [1]


def test_between_methods_of_run_is_paired_by_draws(study):
    results = compare_between(study.runs[1], "method", ["dfsl", "calibrated"]).query("verdict == 'B higher'")
    assert results[["encoder", "paired by"]].to_numpy().tolist() == [["logmel", "draws"]]


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("metod", ["a", "b"], "Did you mean 'method'"),
        ("method", ["dfsl", "calibrate"], "Did you mean 'calibrated'"),
        ("method", ["dfsl"], "two different values"),
    ],
)
def test_between_rejects_invalid_argument(study, key, values, message):
    with pytest.raises(ShotcallerError, match=message):
        compare_between(study, key, values)


def test_study_equals_itself(study):
    assert set(compare_results(study, study).verdict) == {"same"}


def test_latex_is_bold_only_for_significant_lead(study):
    (bold_line,) = [line for line in study.latex.splitlines() if r"\textbf" in line]
    assert re.findall(r"^calibrated & 1\S* & [^&]+ & \\textbf\{0.50\}", bold_line)
    assert bold_line.count(r"\textbf") == 1


def test_latex_caption_names_the_evaluation(study):
    (caption,) = [line for line in study.latex.splitlines() if line.startswith(r"\caption")]
    for expected in (
        "mixtures of ESC-50",
        "disjoint protocol",
        "$n = 5$",
        r"95\% intervals over classes, seeds, folds",
    ):
        assert expected in caption


def test_latex_compiles(study, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on the PATH")
    many_encoders = publish_simulated_run(tmp_path, {(f"hf:/[{name}]", "py:k_nn"): CLASS_SCORES for name in "abc"})
    body = study.latex + format_latex_tables(many_encoders.summary, list_pooled_runs(many_encoders))
    (tmp_path / "references.bib").write_text(study.bibtex)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}"
        r"\nocite{*}\bibliographystyle{plain}\bibliography{references}\end{document}"
    )
    for command in (
        ["pdflatex", "-halt-on-error", "paper"],
        ["bibtex", "paper"],
        ["pdflatex", "-halt-on-error", "paper"],
    ):
        result = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        assert result.returncode == 0, os.fsdecode(result.stdout)


@pytest.mark.parametrize(
    ("preset", "encoder", "expected_keys"),
    [
        (
            "esc50",
            "logmel+whisper-tiny",
            "wang2021shots wang2021continual gidaris2018dynamic salamon2017scaper piczak2015esc radford2022whisper",
        ),
        (
            "paper",
            "openl3",
            "wang2021shots wang2021continual gidaris2018dynamic salamon2017scaper fonseca2022fsd50k cramer2019openl3",
        ),
    ],
)
def test_bibtex_has_only_used_references(preset, encoder, expected_keys):
    experiment = load_experiment(preset, [f"encoders={encoder}", "methods=prototype,dfsl"])
    assert re.findall(r"@\w+\{(\w+),", format_bibtex([experiment])) == expected_keys.split()


def test_bibtex_has_reference_for_each_default_component():
    assert "% Add" not in format_bibtex([load_experiment("esc50")])


def test_bibtex_names_component_without_reference():
    bibtex = format_bibtex([load_experiment("demo", ["encoders=hf:someone/model@2"])])
    assert bibtex.startswith("% Add a reference for the encoder hf:someone/model at 2.\n")


def test_text_table_has_row_for_each_swept_value(study):
    _, table = build_study_table(study)
    assert table[SWEPT_KEY].astype(float).tolist() == [0.1] * 4 + [1] * 4


def test_failed_run_leaves_other_runs_in_summary(plan, runs, tmp_path):
    study = publish_results(tmp_path, plan, runs | {plan.runs[0].label: ShotcallerError("out of memory")})
    np.testing.assert_array_equal(study.summary.groupby(SWEPT_KEY).run_count.max(), [3, 4])
    with pytest.raises(IncompleteStudyError, match=r"1 of 8 runs failed.*out of memory"):
        check_failures(study)


def test_study_without_finished_run_is_not_published(plan, tmp_path):
    with pytest.raises(ShotcallerError, match=r"Every run.*out of memory"):
        publish_results(tmp_path, plan, {planned.label: ShotcallerError("out of memory") for planned in plan.runs})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["latest", "shrinkage", "-study"])
def test_study_is_found_by_name(study, name):
    assert find_run_or_study(study.home, name) == study


@pytest.mark.parametrize(("file_name", "attribute"), [("study.json", "record"), ("summary.parquet", "summary")])
def test_damaged_study_names_its_file(study, tmp_path, file_name, attribute):
    directory = shutil.copytree(study.path, tmp_path / "copy")
    (directory / file_name).write_text("[]")
    with pytest.raises(ShotcallerError, match=f"damaged {file_name}"):
        getattr(find_run_or_study(tmp_path, str(directory)), attribute)
