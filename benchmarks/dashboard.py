"""Time the dashboard in Chromium, with a year of nights in the home.

The nights are copies of one run, such as the large one of `scale --keep`, with synthetic dates and trend scores. Each
page is opened in a new browser context, first on a cold server cache and then on a warm one. A filter's time runs
from the click until the page has finished and a chart has changed. The ratio is 3 s over the first chart's time.
"""

import datetime
import json
import os
import shutil
import statistics
import tempfile
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import Page, sync_playwright

from benchmarks.timing import time_call
from fsl.analysis.nightly_outliers import compute_monitored_scores
from fsl.errors import ShotcallerError
from fsl.machine import default_home
from fsl.runs import RECORD_FILE, Run, find_run
from fsl.store import schemas
from shotcaller.cli.dashboard import start_dashboard_server

FILTERS_BY_PAGE = {
    "": ["Method", "Support size", "Metric"],
    "methods": ["Support set", "Support size", "Metric"],
    "classes": ["Method", "Support set", "Metric"],
    "data": ["Split"],
    "runs": ["Training"],
}
CHANGES_PER_FILTER = 3
MARK_LABELS_SCRIPT = """[...document.querySelectorAll('[data-testid=stVegaLiteChart] .role-mark > [aria-label]')]
    .map(mark => mark.getAttribute('aria-label')).join()"""
IS_IDLE_SCRIPT = "document.querySelector('[data-testid=stApp]').dataset.testScriptState == 'notRunning'"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", default="latest")
    parser.add_argument("--home", type=Path, default=default_home())
    parser.add_argument("--nights", type=int, default=365)


def run_benchmark(options: Namespace) -> dict[str, object]:
    source, chromium = find_run(options.home, options.run), shutil.which("chromium")
    if not chromium:
        raise ShotcallerError("This benchmark needs `chromium` on the PATH.")
    pages: dict[str, object] = {}
    first_chart_seconds: dict[str, float] = {}
    with tempfile.TemporaryDirectory(dir=source.home) as home, sync_playwright() as playwright:
        _write_nightly_runs(Path(home), source, options.nights)
        browser, start_time = playwright.chromium.launch(executable_path=chromium), time.perf_counter()
        with start_dashboard_server(Path(home), 0) as (url, _):
            startup_seconds = time.perf_counter() - start_time
            for path, filters in FILTERS_BY_PAGE.items():
                with browser.new_page(viewport={"width": 1280, "height": 900}) as page:
                    cold = _time_page_load(page, urlsplit(url)._replace(path=path).geturl())
                with browser.new_page(viewport={"width": 1280, "height": 900}) as page:
                    warm = _time_page_load(page, urlsplit(url)._replace(path=path).geturl())
                    changes = [
                        _time_filter_change(page, label, repetition)
                        for label in filters
                        for repetition in range(CHANGES_PER_FILTER)
                    ]
                filtering = {"median_filter": statistics.median(changes), "slowest_filter": max(changes)}
                pages[path or "support"] = {"cold": cold, "warm": warm, **filtering}
                first_chart_seconds[path or "support"] = cold["first_chart"]
                print(path or "support", pages[path or "support"], flush=True)
    return {
        "runs": options.nights,
        "clips": sum(source.record["clips"].values()),
        "server_start_seconds": startup_seconds,
        "pages": pages,
        "ratio": 3 / first_chart_seconds["support"],
    }


def _write_nightly_runs(home: Path, source: Run, night_count: int) -> None:
    (home / "store").symlink_to(source.home / "store")
    scores, rng = compute_monitored_scores(source.read_table(schemas.SUMMARY)), np.random.default_rng(0)
    for day_index in range(night_count):
        day = datetime.date(2026, 1, 1) + datetime.timedelta(day_index)
        run_directory = shutil.copytree(
            source.path, home / "runs" / f"{day:%Y%m%d}-020000-000000-night", copy_function=os.link
        )
        noisy_scores = {name: score + rng.normal(0, 0.005) for name, score in scores.items()}
        night = {"series": "benchmark", "date": day.isoformat(), "scores": noisy_scores, "flags": []}
        (run_directory / RECORD_FILE).unlink()
        (run_directory / RECORD_FILE).write_text(json.dumps(source.record | {"night": night}, indent=2))


def _time_page_load(page: Page, url: str) -> dict[str, float]:
    start_time = time.perf_counter()
    page.goto(url, wait_until="commit")
    page.wait_for_function(MARK_LABELS_SCRIPT, polling=20)
    first_chart_seconds = time.perf_counter() - start_time
    page.wait_for_function(IS_IDLE_SCRIPT, polling=20)
    return {"first_chart": round(first_chart_seconds, 2), "full_page": round(time.perf_counter() - start_time, 2)}


def _time_filter_change(page: Page, label: str, repetition: int) -> float:
    combobox = page.get_by_role("combobox", name=label)
    # A menu closes when the page scrolls.
    combobox.scroll_into_view_if_needed()
    page.wait_for_timeout(700)
    page.evaluate(f"window.before = {MARK_LABELS_SCRIPT}")
    combobox.click()
    unselected_options = page.get_by_role("option", selected=False)
    unselected_options.first.wait_for()
    option = unselected_options.nth(repetition % unselected_options.count())
    option.hover()

    def click_option() -> None:
        page.mouse.down()
        page.mouse.up()
        page.wait_for_function(
            f"{IS_IDLE_SCRIPT} && ({MARK_LABELS_SCRIPT} || window.before) != window.before", polling=20
        )

    return round(time_call(click_option)[0], 3)
