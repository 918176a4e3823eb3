"""Browser actions and assertions for the dashboard's tests."""

import io
import re
from dataclasses import dataclass
from urllib.parse import parse_qs, urlencode, urlsplit

import pandas as pd
import pytest
import soundfile
from playwright.sync_api import expect

from fsl.runs import Run
from fsl.store import schemas
from tests.helpers import wait_until

expect.set_options(timeout=60_000)
PAGE_PATHS = ["", "methods", "classes", "data", "runs"]
CELL = {"encoder": "logmel", "method": "dfsl", "n_support": 4, "support": "poly", "protocol": "paper"}


@dataclass(frozen=True)
class Dashboard:
    """A running server's login `url`, and the `run` that tests select by default."""

    url: str
    run: Run


def wait_until_rendered(page):
    expect(page.get_by_role("heading", level=1)).to_be_visible()
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
    expect(page.get_by_test_id("stException")).to_have_count(0, timeout=1_000)
    expect(page.get_by_text("This section failed to render")).to_have_count(0, timeout=1_000)


def open_page(page, dashboard, path="", **filters):
    login_url = urlsplit(dashboard.url)
    query = urlencode({"run": dashboard.run.id} | filters)
    page.goto(login_url._replace(path=path, query=f"{login_url.query}&{query}").geturl())
    wait_until_rendered(page)


def select_option(page, label, option):
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).click()
    expect(page.get_by_role("combobox", name=label)).to_have_value(option)


def get_query_params(page):
    return {key: values[0] for key, values in parse_qs(page.evaluate("location.search")[1:]).items()}


def assert_plotted_values(page, chart_index, expected, *, mark="point", title="F-measure"):
    """Wait until the ARIA labels of a chart's marks have the `expected` values for the field `title`."""

    def read_values():
        marks = page.get_by_test_id("stVegaLiteChart").nth(chart_index).locator(f"[aria-roledescription={mark}]")
        labels = marks.evaluate_all("marks => marks.map(mark => mark.getAttribute('aria-label'))")
        matches = (re.search(rf"{title}[^:;]*: ([\d.,]+)", label) for label in labels)
        return sorted(float(match[1].replace(",", "")) for match in matches if match)

    assert len(expected)
    wait_until(lambda: read_values() == pytest.approx(sorted(expected), abs=1e-3), 30)


def read_means(run, **values):
    return run.read_table(schemas.SUMMARY, filters=schemas.build_filters(**{"metric": "f_measure"} | values))["mean"]


def download_file(page, button_name, index=0):
    with page.expect_download() as download_event:
        page.get_by_role("button", name=button_name).nth(index).click()
    return download_event.value


def download_table(page, index=0):
    return pd.read_csv(download_file(page, "CSV", index).path())


def play_audio(page, index):
    """Play the audio element at `index`, and return its samples."""
    player = page.locator("audio").nth(index)
    player.evaluate("audio => { audio.muted = true; return audio.play() }")
    wait_until(lambda: player.evaluate("audio => audio.currentTime > 0"), 20)
    fetch_script = "async audio => [...new Uint8Array(await (await fetch(audio.currentSrc)).arrayBuffer())]"
    return soundfile.read(io.BytesIO(bytes(player.evaluate(fetch_script))))[0]
