"""A run on annotated recordings, in the pages and the advice."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from playwright.sync_api import expect

from dashboard.report import write_report
from dashboard.tables import count_positive_clips
from fsl.analysis.recommendation import recommend_configuration
from fsl.analysis.score_notes import list_advice_caveats
from fsl.runs import Run
from tests.dashboard.browser import assert_plotted_values, open_page, play_audio, read_means
from tests.tasks.test_annotated import RATE, SETTINGS, run_annotated
from tests.tasks.test_annotated import table as table

CELL = {"method": "prototype", "n_support": 4, "support": "any"}


@pytest.fixture(scope="module")
def run(dashboard, table):
    """The class `rare` is excluded at n = 4, and no clip is polyphonic."""
    run, _ = run_annotated(dashboard.run.home, table, *SETTINGS)
    yield run
    shutil.rmtree(run.path)


def test_support_page_plots_f_measure_by_stratum(dashboard, run, page):
    open_page(page, dashboard, run=run.id, **CELL)
    expect(page.get_by_text("Scores are from real recordings, where a novel class is in")).to_be_visible()
    for index, stratum in enumerate(["polyphony", "snr"]):
        assert_plotted_values(page, index, read_means(run, classes="novel", stratum=stratum, **CELL))


def test_methods_page_names_excluded_classes(dashboard, run, page):
    open_page(page, dashboard, "methods", run=run.id, n_support=4, support="poly")
    page.get_by_text("Some support sets exclude classes").click()
    expect(page.get_by_text("too few 'any' annotations, from n = 4: rare")).to_be_visible()


def test_classes_page_plays_error_from_named_recording(dashboard, run, table, page):
    open_page(page, dashboard, "classes", run=run.id, **CELL)
    caption = page.locator("figcaption").last.inner_text()
    file_name, seconds = re.search(r"^Score.*\n.*\n(\S+) at ([\d.]+) s", caption).groups()
    audio = play_audio(page, -1)
    expected, _ = soundfile.read(table.parent / file_name, len(audio), round(float(seconds) * RATE))
    assert np.corrcoef(audio, expected)[0, 1] > 0.99


def test_data_page_locates_clip_in_recording(dashboard, run, page):
    open_page(page, dashboard, "data", run=run.id)
    expect(page.get_by_text(re.compile(r"site\d+\.wav at [\d.]+ s.*2 times slower"))).to_be_visible()


def test_positive_clip_counts_omit_base_classes(run):
    labels = run.contents.query("labelled and label in ['common', 'rare']")
    queries = run.clips.query("split == 'novel-test' and use != 'support'")
    counts = count_positive_clips(run).query("stratum == 'polyphony'")
    assert counts.positive_clips.sum() == queries.clip_id.isin(labels.clip_id).sum()


def test_report_names_excluded_classes(run, tmp_path):
    assert "from n = 4: rare" in write_report(run, tmp_path / "report.html").read_text()


def test_advice_has_no_mixture_caveat(run):
    assert list_advice_caveats(run) == []


def test_advice_ignores_condition_that_scores_fewer_classes(run, tmp_path):
    summary = run.summary.query("classes == 'novel' and n_support == 1 and support == 'any'")
    summary = summary.assign(mean=0.8, episode_ci_low=0.8, chance_level=0.1)
    rare_condition = summary.assign(support="poly", mean=0.9, n_classes=1)
    directory = shutil.copytree(run.path, tmp_path / "run")
    pd.concat([summary, rare_condition]).to_parquet(directory / "summary.parquet")
    assert recommend_configuration(Run(directory, run.home), 1).best["support"] == "any"
