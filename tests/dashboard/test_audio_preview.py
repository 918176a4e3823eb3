import io

import numpy as np
import pytest
from PIL import Image

from dashboard.audio_preview import render_spectrogram_png
from tests.helpers import generate_tone


@pytest.mark.parametrize("sample_rate", [8_000, 44_100])
def test_spectrogram_peak_row_matches_tone_frequency(sample_rate):
    png = render_spectrogram_png(generate_tone(1_000, 1, sample_rate), sample_rate)
    pixels = np.array(Image.open(io.BytesIO(png)))
    relative_height = 1 - (pixels[:, 50].argmax() + 0.5) / len(pixels)
    assert 60 * (sample_rate / 2 / 60) ** relative_height == pytest.approx(1_000, rel=0.06)
