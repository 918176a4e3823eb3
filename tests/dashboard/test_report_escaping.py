"""The report of a run whose class names contain markup."""

import csv
import json

import pandas as pd
import pytest

from tests.helpers import make_tiny_overrides, run_cli, run_pipeline_in_process

pytestmark = pytest.mark.slow

LABELS = ["<b>x</b>", "=1+1", "a_b & c", "<script>alert(1)</script>", "*a* | [b](c)", "\\input{x} 50%", "NA", "007"]
NOVEL_TEST_LABELS = LABELS[:3]


@pytest.fixture(scope="module")
def markup_run(sounds, tmp_path_factory):
    directory = tmp_path_factory.mktemp("markup")
    class_directories = zip(LABELS, sorted(sounds.iterdir()), strict=True)
    rows = [(path, label) for label, class_directory in class_directories for path in class_directory.iterdir()]
    with (directory / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    classes = f"classes={{novel_test={json.dumps(NOVEL_TEST_LABELS)}, novel_val=2}}"
    overrides = make_tiny_overrides(directory, classes, "methods=prototype,dfsl", "support.sizes=2,5")
    return run_pipeline_in_process(directory / "home", overrides)


@pytest.fixture(scope="module")
def report_directory(markup_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report") / "output"
    result = run_cli("report", markup_run.path, "--out", directory)
    assert result.returncode == 0, result.stderr
    return directory


@pytest.fixture
def report_page(report_directory, page):
    page.goto((report_directory / "report.html").as_uri())
    return page


def test_report_requests_no_external_resource(report_directory, page):
    url, requested_urls = (report_directory / "report.html").as_uri(), []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(url)
    assert requested_urls == [url]


def test_labels_create_no_html_elements(report_page):
    assert set(NOVEL_TEST_LABELS) <= set(report_page.locator("td").all_text_contents())
    assert report_page.locator("b, script, a").count() == 0


def test_charts_show_labels_verbatim(markup_run, report_page):
    expected = set(LABELS) - set(markup_run.record["classes"]["novel-val"])
    assert expected <= set(report_page.locator("svg text").all_text_contents())


def test_report_has_seven_figures(report_page):
    assert report_page.locator("figure").count() == 7


def test_report_shows_verdict_of_tested_claim(report_page):
    row = report_page.get_by_role("row", name="At n = 5, DFSL beats prototype")
    assert row.locator(".holds, .reversed, .unclear").count() == 1


def test_csv_table_escapes_formula_prefix(report_directory):
    assert set(pd.read_csv(report_directory / "classes.csv").label) == {"<b>x</b>", "'=1+1", "a_b & c"}


@pytest.mark.parametrize(("file_name", "expected"), [("classes.tex", r"a\_b \& c"), ("classes.md", r"\<b\>x")])
def test_markup_table_escapes_labels(report_directory, file_name, expected):
    assert expected in (report_directory / file_name).read_text()
