import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from dashboard.review.preview import render_preview, select_speed
from fsl.tagging.review.recordings import SAMPLE_TYPE, Recording
from fsl.tagging.review.records import Candidate
from tests.helpers import generate_tone, measure_peak_hertz

# The frequency and duration of a tone, and the sample rate.
TONES = [(20, 4.0, 1_000), (3_000, 0.2, 16_000), (45_000, 0.01, 384_000), (200_000, 0.005, 500_000)]


def render_tone(directory, hertz, seconds, sample_rate, onset):
    audio = np.random.default_rng(0).normal(0, 1e-4, round((onset + 10 * seconds) * sample_rate))
    tone = generate_tone(hertz, seconds, sample_rate)
    audio[round(onset * sample_rate) :][: len(tone)] += tone
    audio.astype(SAMPLE_TYPE).tofile(directory / "samples")
    recording = Recording(Path("tone.wav"), "0" * 64, sample_rate, len(audio), directory / "samples")
    candidate = Candidate("tone", recording.id, onset, onset + seconds, 0.5)
    return render_preview(recording, candidate, hertz, select_speed(hertz))


@pytest.mark.parametrize(("hertz", "seconds", "sample_rate"), TONES)
def test_playback_is_audible(tmp_path, hertz, seconds, sample_rate):
    audio, rate = soundfile.read(io.BytesIO(render_tone(tmp_path, hertz, seconds, sample_rate, 0.5).wav))
    assert 100 < measure_peak_hertz(audio, rate) < 12_000
    assert measure_peak_hertz(audio, rate) == pytest.approx(hertz * select_speed(hertz), rel=0.02)


def test_audible_sound_plays_at_normal_speed():
    assert select_speed(9_000) == 1


@pytest.mark.parametrize("onset", [0.0, 1.5])
@pytest.mark.parametrize(("hertz", "seconds", "sample_rate"), TONES)
def test_spectrogram_matches_its_axes(tmp_path, hertz, seconds, sample_rate, onset):
    preview = render_tone(tmp_path, hertz, seconds, sample_rate, onset)
    pixels = np.asarray(Image.open(io.BytesIO(preview.png)))
    row, column = np.argwhere(pixels > 240).mean(axis=0) / pixels.shape
    assert (1 - row) * preview.max_hertz == pytest.approx(hertz, rel=0.05)
    assert preview.start + column * (preview.end - preview.start) == pytest.approx(onset + seconds / 2, abs=seconds / 4)
