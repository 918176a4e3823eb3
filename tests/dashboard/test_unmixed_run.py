"""Every page on a pruned, unmixed run whose sources are deleted, and that has markup in a class name."""

import shutil

import pytest
from playwright.sync_api import expect

from fsl.store.artifacts import matches_manifest
from shotcaller.cli.dashboard import start_dashboard_server
from tests.dashboard.browser import PAGE_PATHS, Dashboard, download_table, open_page
from tests.helpers import make_tiny_overrides, run_pipeline_in_process

pytestmark = pytest.mark.slow
MARKUP_LABEL = "=1+1 <img src=x id=injected> **b** :red[c]"
OVERRIDES = [
    "mix={unmixed=true, unmixed_seconds=1}",
    "support={sizes=[2], conditions=['any']}",
    "methods=prototype",
    f"classes.novel_test=['{MARKUP_LABEL}']",
]


@pytest.fixture(scope="module")
def unmixed_dashboard(sounds, tmp_path_factory):
    root = shutil.copytree(sounds, tmp_path_factory.mktemp("unmixed") / "sounds")
    class_directory = min(root.iterdir()).rename(root / MARKUP_LABEL)
    shutil.copy(min(class_directory.iterdir()), root / "unlabelled.wav")
    (class_directory / "invalid.wav").write_text("not audio")
    run = run_pipeline_in_process(root.with_name("home"), make_tiny_overrides(root, *OVERRIDES))
    shutil.rmtree(run.home / "store")
    shutil.rmtree(root)
    with start_dashboard_server(run.home, 0) as (url, _):
        yield Dashboard(url, run)


def test_pages_escape_markup_in_class_names(unmixed_dashboard, page):
    expected_texts = ["have no SNR", "changes the base scores", f"{MARKUP_LABEL}Clip", MARKUP_LABEL, "finished, pruned"]
    for path, text in zip(PAGE_PATHS, expected_texts, strict=True):
        open_page(page, unmixed_dashboard, path)
        expect(page.get_by_text(text).first).to_be_visible()
        expect(page.locator("#injected")).to_have_count(0)
    assert matches_manifest(unmixed_dashboard.run.path, verify_all_checksums=True)


def test_classes_page_reports_missing_sources(unmixed_dashboard, page):
    open_page(page, unmixed_dashboard, "classes")
    expect(page.get_by_text("moved or changed").first).to_be_visible()


def test_csv_download_escapes_formulas(unmixed_dashboard, page):
    open_page(page, unmixed_dashboard, "classes")
    assert download_table(page).label.tolist() == [f"'{MARKUP_LABEL}"]


def test_data_page_lists_file_outside_class_directories(unmixed_dashboard, page):
    open_page(page, unmixed_dashboard, "data")
    expect(page.get_by_role("row", name="unlabelled.wav")).to_contain_text("not in a class directory")


def test_first_run_appears_without_reload(unmixed_dashboard, page, tmp_path):
    run = unmixed_dashboard.run
    with start_dashboard_server(tmp_path, 0) as (url, _):
        page.goto(url)
        expect(page.get_by_text("shotcaller run demo")).to_be_visible()
        shutil.copytree(run.path, tmp_path / "staging" / run.id)
        (tmp_path / "staging").rename(tmp_path / "runs")
        expect(page.get_by_text("so they have no SNR")).to_be_visible()
