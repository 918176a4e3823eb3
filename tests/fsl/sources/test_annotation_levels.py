import math

import numpy as np
import pandas as pd
import pytest

from fsl.config.mix import MixConfig
from fsl.sources.annotation_levels import choose_time_expansion, measure_recording
from tests.helpers import write_audio

RATE = 48_000
BAND = (9_000, 11_000)


def filter_band(audio):
    frequencies = np.fft.rfftfreq(len(audio), 1 / RATE)
    return np.fft.irfft(np.fft.rfft(audio) * (frequencies >= BAND[0]) * (frequencies <= BAND[1]), len(audio))


def measure_call(tmp_path, snr_db, band=(math.nan, math.nan), interval=(3.9, 4.2), seconds=6):
    """The call is band-limited noise. A hum outside its band is far louder."""
    rng = np.random.default_rng(0)
    audio = 0.001 * rng.standard_normal(seconds * RATE)
    first, stop = (round(time * RATE) for time in interval)
    audio[first:stop] += 0.001 * 10 ** (snr_db / 20) * filter_band(rng.standard_normal(stop - first))
    audio += 0.3 * np.sin(2 * np.pi * 200 * np.arange(len(audio)) / RATE)
    annotations = pd.DataFrame([(*interval, *band)], columns=["start", "end", "low_hertz", "high_hertz"])
    path = write_audio(tmp_path / "call.wav", audio, RATE, subtype="FLOAT")
    return measure_recording(path, annotations).annotations.iloc[0]


@pytest.mark.parametrize("snr_db", [0, 10, 30])
@pytest.mark.parametrize("band", [BAND, (math.nan, math.nan)])
def test_snr_is_measured_in_band(tmp_path, snr_db, band):
    assert measure_call(tmp_path, snr_db, band).snr == pytest.approx(snr_db, abs=1.5)


def test_snr_is_stable_in_long_recording(tmp_path):
    assert measure_call(tmp_path, 10, interval=(58, 58.05), seconds=60).snr == pytest.approx(10, abs=1.5)


def test_missing_band_is_estimated(tmp_path):
    call = measure_call(tmp_path, 15)
    assert (call.low_hertz, call.high_hertz) == pytest.approx(BAND, abs=200)


def test_given_band_is_used(tmp_path):
    assert measure_call(tmp_path, 30, band=(2_000, 4_000)).snr < -5


def test_fully_annotated_recording_has_no_snr(tmp_path):
    assert math.isnan(measure_call(tmp_path, 10, interval=(0, 6)).snr)


@pytest.mark.parametrize(("high_hertz", "expected"), [(4_000, 1), (20_000, 3), (110_000, 14), (math.nan, 24)])
def test_time_expansion_covers_band(high_hertz, expected):
    annotations = pd.DataFrame({"label": ["a"], "high_hertz": [high_hertz], "sample_rate": [384_000]})
    assert choose_time_expansion(MixConfig(time_expansion="auto", clip_seconds="auto"), annotations) == expected
