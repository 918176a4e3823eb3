import numpy as np
import pytest
from scipy.signal import lfilter

from fsl.audio.decoder import BadAudioError
from fsl.audio.reader import read_mono
from tests.helpers import write_audio

SAMPLE_RATE = 16_000
FIRST, SECOND, THIRD = np.random.default_rng(0).normal(0, 0.1, (3, 10 * SAMPLE_RATE)).astype(np.float32)


@pytest.fixture
def mix_channels(tmp_path):
    def read_downmix(*channels, channel=None):
        path = write_audio(tmp_path / "a.wav", np.stack(channels, axis=1), subtype="FLOAT")
        return read_mono(path, SAMPLE_RATE, channel)

    return read_downmix


@pytest.mark.parametrize("right", [FIRST, 0.5 * FIRST + SECOND, SECOND, 0 * FIRST, np.roll(FIRST, 7)])
def test_ordinary_stereo_is_the_plain_average(mix_channels, right):
    np.testing.assert_allclose(mix_channels(FIRST, right), (FIRST + right) / 2, atol=1e-7)


def test_independent_low_frequency_noise_is_the_plain_average(mix_channels):
    left, right = lfilter([0.1], [1, -0.98], [FIRST, SECOND]).astype(np.float32)
    np.testing.assert_allclose(mix_channels(left, right), (left + right) / 2, atol=1e-7)


@pytest.mark.parametrize("right", [FIRST, 0.4 * FIRST, FIRST + 0.7 * SECOND])
def test_inverted_channel_is_restored(mix_channels, right):
    np.testing.assert_allclose(mix_channels(FIRST, -right), (FIRST + right) / 2, atol=1e-7)


@pytest.mark.parametrize(("start", "end"), [(3.33, 10), (0, 5.55), (6.01, 6.21)])
def test_polarity_change_affects_only_adjacent_frames(mix_channels, start, end):
    times = np.arange(len(FIRST)) / SAMPLE_RATE
    mixed = mix_channels(FIRST, np.where((times >= start) & (times < end), -FIRST, FIRST))
    is_distant = np.minimum(abs(times - start), abs(times - end)) > 0.025
    np.testing.assert_allclose(mixed[is_distant], FIRST[is_distant], atol=1e-7)


def test_inverted_pairs_of_four_channels_are_restored(mix_channels):
    np.testing.assert_allclose(mix_channels(FIRST, SECOND, -FIRST, -SECOND), (FIRST + SECOND) / 2, atol=1e-7)


def test_channel_counts_from_one(mix_channels):
    np.testing.assert_array_equal(mix_channels(FIRST, SECOND, THIRD, channel=2), SECOND)


def test_absent_channel_is_an_error(mix_channels):
    with pytest.raises(BadAudioError, match=r"has 2 channel\(s\), so channel 3"):
        mix_channels(FIRST, SECOND, channel=3)
