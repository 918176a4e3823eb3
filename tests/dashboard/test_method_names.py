"""Custom methods, and methods unknown to this install, in the pages and the report."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from dashboard.report import write_report
from fsl.config.method_registry import METHOD_MODULES_VARIABLE
from tests.dashboard.browser import CELL, assert_plotted_values, open_page, read_means
from tests.helpers import make_tiny_overrides, run_pipeline_in_process

METHOD_NAMES = {"prototype": "py:my_method", "dfsl": "future-method"}
CUSTOM_METHOD_SOURCE = """
import numpy as np
from sklearn.naive_bayes import GaussianNB


def score_queries(base, support, support_classes, queries):
    inputs, classes = np.vstack([support, base.embeddings[:20]]), np.r_[support_classes, [-1] * 20]
    return GaussianNB().fit(inputs, classes).predict_proba(queries)[:, 1:]
"""


@pytest.fixture
def custom_method_run(dashboard, sounds, tmp_path, monkeypatch):
    """A run of a user module that the dashboard's process cannot import. Its earlier stages are cached."""
    (tmp_path / "naive_bayes_method.py").write_text(CUSTOM_METHOD_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv(METHOD_MODULES_VARIABLE, "naive_bayes_method")
    overrides = make_tiny_overrides(sounds, "evaluation.protocols=disjoint,paper", "methods=py:naive_bayes_method")
    run = run_pipeline_in_process(dashboard.run.home, overrides)
    yield run
    shutil.rmtree(run.path)


@pytest.fixture
def renamed_run(dashboard, copy_run):
    """A copy of the dashboard's run in which the methods have the `METHOD_NAMES`."""
    config = dashboard.run.record["config"]
    methods = [METHOD_NAMES.get(method, method) for method in config["methods"]]
    run = copy_run("20030101-000000-000000-renamed", config=config | {"methods": methods})
    for path in run.path.glob("*.parquet"):
        table = pq.read_table(path)
        if "method" in table.column_names:
            column = pa.array([METHOD_NAMES.get(name, name) for name in table["method"].to_pylist()], pa.string())
            pq.write_table(table.set_column(table.column_names.index("method"), "method", column), path)
    return run


@pytest.mark.parametrize("method", METHOD_NAMES.values())
def test_support_page_plots_method(dashboard, renamed_run, page, method):
    filters = {"method": method, "n_support": 4, "protocol": "paper"}
    open_page(page, dashboard, run=renamed_run.id, **filters)
    assert_plotted_values(page, 0, read_means(renamed_run, classes="novel", stratum="polyphony", **filters))


def test_methods_page_plots_every_method(dashboard, renamed_run, page):
    open_page(page, dashboard, "methods", run=renamed_run.id, **CELL)
    expected = read_means(renamed_run, stratum="all", support="poly", protocol="paper", n_support=4, classes="novel")
    assert_plotted_values(page, 4, expected)
    for method in METHOD_NAMES.values():
        expect(page.locator(".role-legend").first).to_contain_text(method)


@pytest.mark.parametrize("method", METHOD_NAMES.values())
def test_classes_page_lists_clips_for_method(dashboard, renamed_run, page, method):
    open_page(page, dashboard, "classes", run=renamed_run.id, method=method)
    expect(page.get_by_role("combobox", name="Method")).to_have_value(method)
    expect(page.locator("audio").first).to_be_visible()


def test_runs_page_compares_run_with_unknown_methods(dashboard, renamed_run, page):
    open_page(page, dashboard, "runs", run=renamed_run.id, against=dashboard.run.id)
    expect(page.get_by_role("cell", name="py:my_method")).to_be_visible()


def test_methods_page_plots_executed_custom_method(dashboard, custom_method_run, page):
    filters = {"n_support": 4, "support": "poly", "protocol": "paper"}
    open_page(page, dashboard, "methods", run=custom_method_run.id, **filters)
    assert_plotted_values(page, 3, read_means(custom_method_run, classes="novel", stratum="snr", **filters))


def test_report_has_figure_for_every_method(renamed_run, tmp_path):
    html = write_report(renamed_run, tmp_path / "report.html").read_text()
    for method in METHOD_NAMES.values():
        assert f"Support sets for {method} on logmel" in html
