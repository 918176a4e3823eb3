"""Navigation, shared URLs, layout and corrupt runs, in Chromium."""

import itertools
import re
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from playwright.sync_api import expect

from tests.dashboard.browser import (
    PAGE_PATHS,
    assert_plotted_values,
    get_query_params,
    open_page,
    read_means,
    select_option,
    wait_until_rendered,
)
from tests.helpers import wait_until

FILTERS = {"method": "prototype", "n_support": 4, "protocol": "paper", "metric": "recall"}
MIN_CHART_WIDTH = 320
BOUNDING_BOXES_SCRIPT = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"


def test_shared_url_reproduces_filters_after_newer_run(dashboard, copy_run, page, browser):
    page.goto(dashboard.url)
    wait_until_rendered(page)
    selections = [("Method", "prototype"), ("Support size", "4"), ("Protocol", "paper"), ("Metric", "Recall")]
    for (label, option), (key, value) in zip(selections, FILTERS.items(), strict=True):
        select_option(page, label, option)
        wait_until(lambda key=key, value=value: get_query_params(page).get(key) == str(value), 30)
        wait_until_rendered(page)
    expected_params = {key: str(value) for key, value in FILTERS.items()}
    wait_until(lambda: get_query_params(page).items() >= expected_params.items(), 30)
    (copy_run("29990101-000000-000000-newer").path / "summary.parquet").unlink()
    expect(page.get_by_text("There is a newer run")).to_be_visible()
    with browser.new_page() as second_page:
        second_page.goto(page.url)
        second_page.get_by_label("Password or token").fill(parse_qs(urlsplit(dashboard.url).query)["token"][0])
        second_page.keyboard.press("Enter")
        for viewer, (index, stratum) in itertools.product((page, second_page), enumerate(["polyphony", "snr"])):
            expected = read_means(dashboard.run, classes="novel", stratum=stratum, **FILTERS)
            assert_plotted_values(viewer, index, expected, title="Recall")


def test_filters_persist_across_pages(dashboard, page):
    open_page(page, dashboard, **FILTERS)
    page.get_by_role("link", name="Classes").click()
    expect(page.get_by_text("Worst misses")).to_be_visible()
    expect(page.get_by_role("combobox", name="Metric")).to_have_value("Recall")


def test_back_button_returns_to_previous_page(dashboard, page):
    open_page(page, dashboard)
    page.get_by_role("link", name="Data").click()
    wait_until(lambda: "split" in get_query_params(page), 30)
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Which support set")


def test_back_button_restores_previous_filter_value(dashboard, page):
    open_page(page, dashboard)
    select_option(page, "Metric", "Recall")
    wait_until(lambda: get_query_params(page).get("metric") == "recall", 30)
    wait_until_rendered(page)
    page.go_back()
    expect(page.get_by_role("combobox", name="Metric")).to_have_value("F-measure")


def test_page_load_adds_one_history_entry(dashboard, page):
    initial_length = page.evaluate("history.length")
    open_page(page, dashboard, "data")
    wait_until(lambda: "split" in get_query_params(page), 30)
    assert page.evaluate("history.length") == initial_length + 1


def test_support_path_opens_default_page_with_filters(dashboard, page):
    open_page(page, dashboard, "support", metric="recall")
    expect(page.get_by_role("heading", name="Recall by test SNR")).to_be_visible()
    expect(page.get_by_text("Page not found")).to_have_count(0, timeout=1_000)


def test_session_persists_after_reload(dashboard, page):
    open_page(page, dashboard, "data")
    assert "token" not in get_query_params(page)
    assert page.reload().status == 200
    wait_until_rendered(page)


def test_media_url_requires_session(dashboard, page):
    open_page(page, dashboard, "data")
    url = page.locator("audio").first.evaluate("audio => audio.src")
    assert page.request.get(url).body().startswith(b"RIFF")
    assert requests.get(url, timeout=30).status_code == 401


def test_unknown_run_id_is_reported(dashboard, page):
    open_page(page, dashboard, run="absent", method="none", n_support="x")
    expect(page.get_by_text("There is no run 'absent'")).to_be_visible()


@pytest.mark.parametrize("path", PAGE_PATHS)
def test_layout_fits_narrow_viewports(dashboard, page, path):
    open_page(page, dashboard, path)
    selector = ".stMain :is([data-testid=stVegaLiteChart]:has(.marks), [data-testid=stSelectbox])"
    expect(page.locator("svg.marks").first).to_be_visible()
    for width in (1024, 960, 800):
        page.set_viewport_size({"width": width, "height": 900})

        def check_layout(width=width):
            boxes = page.locator(selector).evaluate_all(BOUNDING_BOXES_SCRIPT)
            return (
                boxes
                and all(box["width"] >= MIN_CHART_WIDTH and box["right"] <= width for box in boxes)
                and not any(itertools.starmap(check_overlap, itertools.combinations(boxes, 2)))
            )

        wait_until(check_layout, 20)


def check_overlap(first, second):
    overlaps_horizontally = max(first["left"], second["left"]) < min(first["right"], second["right"])
    return overlaps_horizontally and max(first["top"], second["top"]) < min(first["bottom"], second["bottom"])


def test_corrupt_tables_are_reported_on_every_page(dashboard, copy_run, page):
    run = copy_run("20020101-000000-000000-corrupt-tables")
    open_page(page, dashboard, run=run.id)
    for file in run.path.glob("*.parquet"):
        file.write_text("corrupt")
    for path, table_name in zip(PAGE_PATHS, ["summary", "summary", "summary", "clips", "curves"], strict=True):
        open_page(page, dashboard, path, run=run.id)
        expect(page.get_by_text(f"damaged {table_name}.parquet").first).to_be_visible()


def test_pages_render_partially_with_corrupt_record(dashboard, copy_run, page):
    run = copy_run("20020101-000000-000000-corrupt-record")
    (run.path / "record.json").write_text("corrupt")
    for path in PAGE_PATHS:
        open_page(page, dashboard, path, run=run.id)
        expect(page.get_by_text(re.compile("damaged record.json")).first).to_be_visible()
        content = page.locator("table") if path == "runs" else page.get_by_test_id("stVegaLiteChart")
        expect(content.first).to_be_visible()


def test_confusion_matrix_fits_narrow_viewport(dashboard, page):
    page.set_viewport_size({"width": 800, "height": 900})
    open_page(page, dashboard, "classes")
    matrix = page.locator("canvas.marks")
    wait_until(lambda: (box := matrix.bounding_box()) and MIN_CHART_WIDTH <= box["width"] <= 800 - box["x"], 20)
    # The canvas has no text, so the chart's own width shows that it was not cropped or scaled down.
    assert matrix.evaluate("canvas => canvas.width / devicePixelRatio") == pytest.approx(
        matrix.bounding_box()["width"], abs=1
    )
