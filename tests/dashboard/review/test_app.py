"""One review in Chromium: teach a class, label twenty candidates, kill the server, and start it again."""

import contextlib
import signal
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from dashboard.review.settings import ReviewSettings
from fsl.files.annotation_record import Annotation
from fsl.files.annotations import read_annotations
from fsl.tagging.model import TaughtModel
from fsl.tagging.review.class_review import ClassReview
from fsl.tagging.teach import teach_annotations
from shotcaller.cli.review import start_review_server
from tests.dashboard.browser import download_file, play_audio, wait_until_rendered
from tests.fsl.tagging.scenes import SAMPLE_RATE, generate_scene, write_scene
from tests.helpers import EXECUTABLE_PATH, wait_until, write_audio

LABEL = "<b>*rise* :red[ü]"
CALL_SECONDS, LABEL_COUNT = 0.12, 20
CALL_ONSETS = [0.5 + 2 * index for index in range(14)]


def write_recording(path):
    """Calls of the class alternate with calls at a higher pitch, which are not the class."""
    calls = generate_scene([(onset, "rise") for onset in CALL_ONSETS], seed=1, seconds=29)
    others = generate_scene([(onset + 1, "rise") for onset in CALL_ONSETS], seed=2, seconds=29, frequency_scale=1.08)
    write_audio(path, (calls + others) / np.sqrt(2), SAMPLE_RATE)


def get_metric(page, title):
    return page.get_by_test_id("stMetric").filter(has_text=title).get_by_test_id("stMetricValue")


def read_candidate(page):
    """Return the start of the displayed candidate."""
    return float(page.locator(".st-key-candidate").inner_text().split(", ")[1].split()[0])


def press_key(page, key, expected_label_count):
    page.keyboard.press(key)
    expect(get_metric(page, "Labelled")).to_have_text(str(expected_label_count))
    wait_until_rendered(page)


def list_queue(settings):
    session = settings.open_session()
    return ClassReview(session.read_model(), LABEL, session.update_ranking()[LABEL], session.recordings).list_queue()


@pytest.fixture(scope="module")
def review(browser, tmp_path_factory):
    """The restarted server's `url` and `page`, and the `verdicts` by start that the first server received."""
    directory = tmp_path_factory.mktemp("review")
    settings = ReviewSettings(directory / "model", [directory / "field.wav"], directory / "home")
    write_recording(settings.paths[0])
    model, support = TaughtModel(), write_scene(directory / "a.wav", [(1, "rise"), (2, "rise")], seed=0, seconds=3)
    teach_annotations(model, [Annotation(item.path, item.start, item.end, LABEL) for item in support])
    model.save(settings.model_path)
    initial_queue, verdicts = list_queue(settings), {}
    with contextlib.ExitStack() as stack:
        page = stack.enter_context(browser.new_context(viewport={"width": 1400, "height": 1000})).new_page()
        with start_review_server(settings, 0) as (url, process):
            page.goto(url)
            expect(get_metric(page, "Labelled")).to_have_text("0")
            for index in range(LABEL_COUNT):
                start = read_candidate(page)
                is_true = min(abs(start - onset) for onset in CALL_ONSETS) < 2 * CALL_SECONDS
                verdicts[start] = "unsure" if index == 5 else "true" if is_true else "false"
                press_key(page, verdicts[start][0], index + 1)
            process.kill()
        arguments = ["review", "model", "field.wav", "--port", "0", "--home", "home"]
        command = stack.enter_context(
            subprocess.Popen([EXECUTABLE_PATH, *arguments], cwd=directory, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(command.send_signal, signal.SIGTERM)
        url = command.stdout.readline().split()[1]
        page.goto(url)
        expect(get_metric(page, "Labelled")).to_be_visible()
        wait_until_rendered(page)
        yield SimpleNamespace(page=page, url=url, settings=settings, verdicts=verdicts, initial_queue=initial_queue)


def test_labels_survive_restart(review):
    expect(get_metric(review.page, "Labelled")).to_have_text(str(LABEL_COUNT))
    records = TaughtModel.load(review.settings.model_path).review_records
    assert [record.verdict for record in records] == list(review.verdicts.values())
    assert [record.candidate.start for record in records] == pytest.approx(list(review.verdicts), abs=1e-3)
    assert set(review.verdicts.values()) == {"true", "false", "unsure"}


def test_restarted_page_shows_updated_ranking(review):
    page, queue = review.page.context.new_page(), list_queue(review.settings)
    page.goto(review.url)
    assert read_candidate(page) == pytest.approx(queue[0].start, abs=1e-3)
    page.close()


def test_labels_lower_scores_of_unlabelled_false_alarms(review):
    def sum_scores(queue):
        return sum(item.score for item in queue if min(abs(item.start - start) for start in starts) < 2 * CALL_SECONDS)

    starts = [onset + 1 for onset in CALL_ONSETS if min(abs(onset + 1 - start) for start in review.verdicts) > 0.5]
    assert sum_scores(list_queue(review.settings)) < 0.8 * sum_scores(review.initial_queue)


def test_undo_shows_last_candidate_again(review):
    start, verdict = list(review.verdicts.items())[-1]
    press_key(review.page, "z", LABEL_COUNT - 1)
    displayed_start = read_candidate(review.page)
    press_key(review.page, verdict[0], LABEL_COUNT)
    assert displayed_start == start


def test_precision_matches_labels(review):
    records = TaughtModel.load(review.settings.model_path).review_records
    verdicts = [record.verdict for record in records if record.candidate.score >= 0.5 and record.verdict != "unsure"]
    expect(get_metric(review.page, "Precision")).to_have_text(f"{verdicts.count('true') / len(verdicts):.0%}")


def test_threshold_is_saved_in_model(review):
    for key, expected in (("ArrowRight", 0.51), ("ArrowLeft", 0.5)):
        review.page.get_by_role("slider").press(key)
        wait_until(lambda value=expected: TaughtModel.load(review.settings.model_path).thresholds == {LABEL: value}, 60)
        wait_until_rendered(review.page)
    review.page.get_by_role("slider").blur()


def test_shortcut_works_while_slider_has_focus(review):
    review.page.get_by_role("slider").focus()
    press_key(review.page, "u", LABEL_COUNT + 1)
    press_key(review.page, "z", LABEL_COUNT)


@pytest.mark.parametrize("button", ["Confirmed, as CSV", "Confirmed, for Raven"])
def test_export_has_confirmed_candidates(review, button, tmp_path):
    download = download_file(review.page, button)
    download.save_as(tmp_path / download.suggested_filename)
    annotations = read_annotations(tmp_path / download.suggested_filename)
    expected = sorted(start for start, verdict in review.verdicts.items() if verdict == "true")
    assert [annotation.start for annotation in annotations] == pytest.approx(expected, abs=1e-3)
    assert {(item.path, item.label) for item in annotations} == {(review.settings.paths[0], LABEL)}


def test_candidate_is_playable(review):
    assert np.abs(play_audio(review.page, 0)).max() > 0.5


def test_audio_requires_login(review, page):
    audio_url = review.page.locator("audio").evaluate("audio => audio.currentSrc")
    assert [page.request.get(url).status for url in (review.url.split("?")[0], audio_url)] == [401, 401]
