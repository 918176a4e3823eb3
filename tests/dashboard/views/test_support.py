import re

from playwright.sync_api import expect

from dashboard.tables import build_advice
from tests.dashboard.browser import open_page, select_option


def test_advice_table_follows_protocol_filter(dashboard, page):
    open_page(page, dashboard, n_support=4, protocol="disjoint")
    select_option(page, "Protocol", "paper")
    best = build_advice(dashboard.run, "paper", 4).table.iloc[0]
    expected_cells = ["Best overall", "logmel", best.Method, re.compile("(Mono|Poly)phonic"), "4"]
    expected_cells += [f"{best['F-measure']:.3f}", f"{best['Chance level']:.3f}"]
    expect(page.get_by_role("row", name="Best overall").get_by_role("cell")).to_have_text(expected_cells)


def test_polyphony_axis_shows_clip_counts(dashboard, page):
    open_page(page, dashboard)
    clip_count = len(dashboard.run.clips.query("split == 'novel-test' and polyphony == 2"))
    expect(page.get_by_test_id("stVegaLiteChart").first.get_by_text(f"{clip_count:,}", exact=True)).to_be_visible()


def test_score_axis_is_identical_across_views(dashboard, page):
    axis_labels = []
    for filters in ({"method": "prototype", "protocol": "disjoint"}, {"method": "logistic", "protocol": "paper"}):
        open_page(page, dashboard, **filters)
        y_axes = page.locator("[aria-label^=Y-axis]")
        expect(y_axes).to_have_count(2)
        axis_labels += y_axes.evaluate_all("axes => axes.map(axis => axis.getAttribute('aria-label'))")
    assert len(set(axis_labels)) == 1
