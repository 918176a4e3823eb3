"""A study whose runs have sessions and a method that uses unlabelled audio, in the pages and the report."""

import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

from dashboard.report import write_report
from flows.pipeline import Pipeline
from flows.study_results import publish_results
from fsl.analysis.score_notes import MIXTURE_CAVEAT
from fsl.analysis.summary_table import format_summary
from fsl.config.study import load_study
from fsl.runs import publish_run
from fsl.runs.provenance import get_provenance
from shotcaller.cli.advise import advise_command
from shotcaller.cli.report import report_command
from tests.dashboard.browser import assert_plotted_values, download_file, open_page, read_means, select_option
from tests.helpers import build_in_process, make_tiny_overrides

SWEPT_KEY = "calibrated.shrinkage"
OVERRIDES = ["methods=calibrated,dfsl,self-training", "support.conditions=mono", "evaluation.sessions=2"]
LABELLED_METHOD = "self-training (uses unlabelled audio)"


@pytest.fixture(scope="module")
def study(dashboard, sounds):
    """A study in the dashboard's home, where its earlier stages are cached."""
    home = dashboard.run.home
    plan = load_study("folder", make_tiny_overrides(sounds, *OVERRIDES), [f"{SWEPT_KEY}=0.001,1000"])
    runs = {
        item.label: publish_run(home, item.experiment, *Pipeline(item.experiment, home, "cpu", build_in_process).run())
        for item in plan.runs
    }
    study = publish_results(home, plan, runs)
    yield study
    for source in (study, *runs.values()):
        shutil.rmtree(source.path)


@pytest.fixture(scope="module")
def run(study):
    return study.runs[0]


@pytest.fixture(scope="module")
def report_directory(run, tmp_path_factory):
    return write_report(run, tmp_path_factory.mktemp("report")).parent


def read_figure_values(directory, pattern, title):
    (path,) = directory.glob(f"figures/{pattern}.svg")
    labels = re.findall(r'aria-label="([^"]*)"[^>]*aria-roledescription="point"', path.read_text())
    return sorted(float(re.search(rf"{title}[^:;]*: ([\d.]+)", label)[1]) for label in labels)


def test_studies_page_plots_selected_metric_against_swept_key(dashboard, study, page):
    open_page(page, dashboard, "studies", n_support=4, test_clips="Polyphony 1")
    select_option(page, "Metric", "Average precision")
    rows = study.summary.query("classes == 'novel' and n_support == 4 and stratum == 'polyphony' and level == 1")
    assert_plotted_values(page, 0, rows.query("metric == 'average_precision'")["mean"], title="Average precision")
    expect(page.locator(".role-axis").filter(has_text=SWEPT_KEY)).to_contain_text("0.001")


def test_studies_page_downloads_latex_tables(dashboard, study, page):
    open_page(page, dashboard, "studies")
    assert download_file(page, "tables.tex").path().read_text() == study.latex


def test_methods_page_plots_scores_by_session(dashboard, run, page):
    open_page(page, dashboard, "methods", run=run.id, n_support=4, session_classes="novel")
    rows = run.sessions.query("classes == 'novel' and stratum == 'all' and n_support == 4")
    assert_plotted_values(page, -2, rows.query("metric == 'f_measure'")["mean"])
    assert_plotted_values(page, -1, rows.query("metric == 'accuracy'")["mean"], title="Top-1 accuracy")


def test_methods_page_labels_every_mention_of_unlabelled_audio_method(dashboard, run, page):
    open_page(page, dashboard, "methods", run=run.id)
    expect(page.locator(".role-legend").last).to_contain_text("self-training")
    assert not re.search(r"self-training(?! ?\(uses unlabelled audio\))", page.locator(".stMain").text_content())


def test_advice_section_has_mixture_caveat(dashboard, run, page):
    open_page(page, dashboard, run=run.id)
    expect(page.get_by_text(MIXTURE_CAVEAT)).to_be_visible()


def test_report_page_labels_every_mention_of_unlabelled_audio_method(report_directory):
    html = (report_directory / "report.html").read_text().partition("<pre>")[0]
    assert set(re.findall(r"self-training.{0,24}", re.sub(r"\s*(<[^>]*>\s*)+", " ", html))) == {LABELLED_METHOD}


@pytest.mark.parametrize("pattern", ["report.html", "*.csv", "*.md", "*.tex"])
def test_report_files_state_origin(run, report_directory, pattern):
    texts = {path.name: path.read_text().replace("\\", "") for path in report_directory.glob(pattern)}
    assert texts
    assert [name for name, text in texts.items() if get_provenance(run).sentence not in text] == []


def test_report_every_figure_has_pdf(report_directory):
    svg_paths = list(report_directory.glob("figures/*.svg"))
    assert len(svg_paths) == (report_directory / "report.html").read_text().count("<svg")
    assert all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in svg_paths)


def test_report_session_figure_plots_every_method(run, report_directory):
    rows = run.sessions.query("classes == 'all' and stratum == 'all' and metric == 'f_measure' and n_support == 2")
    values = read_figure_values(report_directory, "*-score-by-session-*-1", "F-measure")
    assert values == pytest.approx(sorted(rows["mean"]), abs=1e-3)


def test_report_precision_recall_figure_has_line_for_every_method(report_directory):
    (path,) = report_directory.glob("figures/*-precision-against-recall-*-1.svg")
    lines = re.findall(r'Method: ([\w-]+)[^>]*"line mark"[^>]* d="([^"]*)"', path.read_text(), re.IGNORECASE)
    assert {method: path_data.count("L") + 1 for method, path_data in lines} == dict.fromkeys(
        ["calibrated", "dfsl", "self-training"], 50
    )


@pytest.mark.parametrize("size", [2, 4])
def test_report_class_table_averages_to_summary_at_each_size(run, report_directory, size):
    scores = pd.read_csv(report_directory / "classes.csv").query("n_support == @size").dfsl
    (expected,) = read_means(run, method="dfsl", n_support=size, classes="novel", stratum="all")
    assert scores.mean() == pytest.approx(expected)


@pytest.mark.parametrize("size", [2, 4])
def test_report_forgetting_table_has_base_score_at_each_size(run, report_directory, size):
    rows = pd.read_csv(report_directory / "forgetting.csv").query("n_support == @size and metric == 'f_measure'")
    (expected,) = read_means(run, method="dfsl", n_support=size, classes="base", stratum="all")
    assert rows.after.item() == pytest.approx(expected)


def test_report_command_plots_study(study, tmp_path):
    report_command(study.id, output_path=tmp_path, home=study.home)
    rows = study.summary.query("classes == 'novel' and stratum == 'all' and metric == 'f_measure' and n_support == 2")
    assert read_figure_values(tmp_path, "*", "F-measure") == pytest.approx(sorted(rows["mean"]), abs=1e-3)


def test_study_report_needs_no_runs(study, tmp_path):
    directory = shutil.copytree(study.path, tmp_path / "copy")
    report_command(str(directory), output_path=tmp_path / "report.html", home=tmp_path)
    assert "The origin of these scores is unknown" in (tmp_path / "report.html").read_text()


def test_console_table_states_origin(run):
    assert get_provenance(run).sentence in format_summary(run)


def test_console_table_labels_unlabelled_audio_method(run):
    assert LABELLED_METHOD in format_summary(run)


def test_study_latex_labels_unlabelled_audio_method(study):
    assert LABELLED_METHOD in study.latex


def test_advise_command_ends_with_scope_of_scores(run, capsys):
    advise_command(run.id, home=run.home)
    assert capsys.readouterr().out.splitlines()[-2:] == [get_provenance(run).sentence, MIXTURE_CAVEAT]
