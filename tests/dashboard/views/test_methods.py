import re

from playwright.sync_api import expect

from tests.dashboard.browser import CELL, assert_plotted_values, open_page, read_means

FILTERS = {"support": "poly", "protocol": "paper"}


def test_overall_charts_plot_summary_means(dashboard, page):
    run = dashboard.run
    open_page(page, dashboard, "methods", **CELL)
    assert_plotted_values(page, 0, read_means(run, stratum="all", classes="novel", **FILTERS))
    assert_plotted_values(page, 1, read_means(run, stratum="all", n_support=4, **FILTERS), mark="bar")
    assert_plotted_values(page, 4, read_means(run, stratum="all", n_support=4, classes="novel", **FILTERS))


def test_snr_chart_plots_all_methods_at_selected_size(dashboard, page):
    open_page(page, dashboard, "methods", **CELL)
    assert_plotted_values(page, 3, read_means(dashboard.run, stratum="snr", n_support=4, classes="novel", **FILTERS))


def test_forgetting_caption_names_selected_cell(dashboard, page):
    open_page(page, dashboard, "methods", **CELL)
    expect(page.get_by_text("With 4 polyphonic clips, under the paper protocol")).to_be_visible()


def test_findings_show_verdict_counts(dashboard, page):
    open_page(page, dashboard, "methods", **CELL)
    expect(page.get_by_text(re.compile(r"not tested: \d+"))).to_be_visible()
