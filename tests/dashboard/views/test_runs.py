import re

import pytest
from playwright.sync_api import expect

from fsl.store.attempts import track_attempt
from tests.dashboard.browser import assert_plotted_values, open_page


@pytest.fixture
def flagged_run(copy_run):
    """The last of three nightly runs, whose score is an outlier."""
    for day, score in enumerate([0.5, 0.52, 0.2], start=1):
        flags = ["logmel dfsl novel F is 0.200; below the prediction interval"] if day == 3 else []
        night = {"series": "s", "date": f"2001-01-0{day}", "scores": {"logmel dfsl novel F": score}, "flags": flags}
        run = copy_run(f"2001010{day}-000000-000000-night", night=night)
    return run


def test_status_refreshes_when_run_fails(dashboard, page):
    with (
        pytest.raises(ValueError, match="disk full"),
        track_attempt(dashboard.run.home, name="a", stage="fit") as attempt,
    ):
        open_page(page, dashboard, "runs")
        expect(page.get_by_role("cell", name="running at fit", exact=True)).to_be_visible()
        raise ValueError("disk full")
    expect(page.get_by_role("cell", name="failed at fit: disk full", exact=True)).to_be_visible()
    attempt.discard_state()


def test_result_replaces_running_row(dashboard, copy_run, page):
    with track_attempt(dashboard.run.home, name="refreshed", stage="fit"):
        open_page(page, dashboard, "runs")
        expect(page.get_by_role("row", name="refreshed")).to_contain_text("running at fit")
        copy_run("20030101-000000-000000-refreshed")
    expect(page.get_by_role("row", name="refreshed")).to_have_text([re.compile("finished")])


def test_trend_marks_outlier_night(dashboard, flagged_run, page):
    open_page(page, dashboard, "runs", run=flagged_run.id)
    assert_plotted_values(page, 0, [0.5, 0.52, 0.2, 0.2])
    for text in ("flagged", "2001-01-03"):
        expect(page.get_by_role("cell", name=text, exact=True)).to_be_visible()


def test_chart_plots_stage_times(dashboard, page):
    open_page(page, dashboard, "runs")
    expected = [stage["seconds"] for stage in dashboard.run.record["stages"]]
    assert_plotted_values(page, 0, expected, mark="bar", title="Time")


def test_comparison_with_copy_reports_no_change(dashboard, copy_run, page):
    open_page(page, dashboard, "runs", against=copy_run("20010101-000000-000000-copy").id)
    expect(page.get_by_role("cell", name="same", exact=True).first).to_be_visible()
