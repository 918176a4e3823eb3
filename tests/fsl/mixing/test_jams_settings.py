"""Scaper's synthesis settings survive reading a JAMS file and writing it again."""

import io
import json
from types import SimpleNamespace

import numpy as np
import pytest

from fsl.mixing.jams import parse_jams, serialize_jams
from fsl.mixing.render_settings import RenderSettings
from tests.helpers import write_audio

pytestmark = pytest.mark.filterwarnings("ignore:::scaper")
SETTINGS = [{"peak_normalization": True}, {"quick_pitch_time": True}, {"fade_in_len": 0}, {"fade_out_len": 0.3}]


def rewrite_jams(text):
    soundscape, events = parse_jams(text)
    soundscape = SimpleNamespace(**soundscape, background_id=soundscape["file"])
    events = [SimpleNamespace(**event, source_id=event["file"], label="noise") for event in events]
    return serialize_jams(soundscape, events, rate=16_000, get_source_path=str, directories=(".", "."))


@pytest.fixture
def document(tmp_path):
    path = write_audio(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 32_000))
    soundscape = SimpleNamespace(seconds=2.0, background_id=path, background_time=0, background_lufs=-50)
    event = SimpleNamespace(
        label="noise", source_id=path, source_time=0, source_seconds=1, onset=0.5, snr=20, semitones=1, stretch=1.1
    )
    return json.loads(serialize_jams(soundscape, [event], rate=16_000, get_source_path=str, directories=(".", ".")))


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
def test_rewritten_jams_renders_identically(scaper, document, setting):
    def render_jams(text):
        return scaper.generate_from_jams(io.StringIO(text))[0]

    default_audio = render_jams(json.dumps(document))
    document["annotations"][0]["sandbox"]["scaper"] |= setting
    expected = render_jams(json.dumps(document))
    assert np.abs(expected - default_audio).max() > 1e-3
    np.testing.assert_array_equal(render_jams(rewrite_jams(json.dumps(document))), expected)


def test_jams_of_early_scaper_release_has_default_settings(document):
    settings = document["annotations"][0]["sandbox"]["scaper"]
    del settings["peak_normalization"], settings["quick_pitch_time"]
    soundscape, _ = parse_jams(json.dumps(document))
    assert RenderSettings.from_row(SimpleNamespace(**soundscape)) == RenderSettings()


def test_null_columns_give_default_settings():
    row = SimpleNamespace(
        fade_in_seconds=np.nan, fade_out_seconds=np.nan, peak_normalization=None, quick_pitch_time=None
    )
    assert RenderSettings.from_row(row) == RenderSettings()
