import pytest

from tests.dashboard.browser import assert_plotted_values, open_page, play_audio


@pytest.fixture
def data_page(dashboard, page):
    open_page(page, dashboard, "data", split="base-train", soundscape=7)
    return page


def test_histogram_counts_clips_by_polyphony(dashboard, data_page):
    clips = dashboard.run.clips.query("split == 'base-train'")
    assert_plotted_values(data_page, 1, clips.polyphony.value_counts(), mark="bar", title="Clips")


def test_timeline_plots_events_of_selected_soundscape(dashboard, data_page):
    soundscape_id = dashboard.run.soundscapes.query("split == 'base-train'").soundscape_id.iloc[6]
    events = dashboard.run.events
    assert_plotted_values(data_page, 4, events.onset[events.soundscape_id == soundscape_id], mark="bar", title="Time")


def test_soundscape_audio_has_full_duration(data_page):
    assert len(play_audio(data_page, 0)) == 160_000
