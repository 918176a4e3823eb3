"""The fast renderer applies a soundscape's synthesis settings."""

from types import SimpleNamespace

import numpy as np
import pytest

from fsl.mixing.fast import FastRenderer
from tests.helpers import generate_tone

RATE = 16_000
EVENT = SimpleNamespace(source_id=1, source_time=0, source_seconds=1, onset=0, semitones=0, stretch=1, snr=20)


def render_mixture(events, **settings):
    renderer = FastRenderer(SimpleNamespace(rate=RATE, read_excerpt=lambda *_: generate_tone(seconds=1)), noise_seed=0)
    soundscape = SimpleNamespace(seconds=1.0, background_id=0, background_time=0.0, background_lufs=-55.0, **settings)
    return renderer.render_soundscape(soundscape, events)


def test_peak_normalization_scales_quiet_mixture_to_full_scale():
    mixture = render_mixture([EVENT])
    assert np.abs(mixture).max() < 0.1
    np.testing.assert_allclose(
        render_mixture([EVENT], peak_normalization=True), mixture / np.abs(mixture).max(), atol=1e-6
    )


@pytest.mark.parametrize(("fade_in_seconds", "fade_out_seconds"), [(0.25, 0), (0, 0.5), (2, 2)])
def test_fades_are_quarter_sines_of_configured_length(fade_in_seconds, fade_out_seconds):
    time, background = np.arange(RATE) / RATE, render_mixture([])
    expected = render_mixture([EVENT], fade_in_seconds=0, fade_out_seconds=0) - background
    for seconds, distance in ((fade_in_seconds, time), (fade_out_seconds, time[::-1])):
        if seconds:
            expected *= np.sin(np.pi / 2 * np.minimum(distance / seconds, 1))
    faded = render_mixture([EVENT], fade_in_seconds=fade_in_seconds, fade_out_seconds=fade_out_seconds) - background
    np.testing.assert_allclose(faded, expected, atol=1e-4)
