import numpy as np
import pytest

from fsl.encoders.base import embed_audio, embed_with_encoders
from fsl.encoders.texture import TextureStatistics


def generate_modulated_noise(modulation_hertz, seconds, rate, seed):
    times = np.arange(round(seconds * rate)) / rate
    envelope = 1 + np.sin(2 * np.pi * modulation_hertz * times)
    return (envelope * np.random.default_rng(seed).normal(0, 0.1, len(times))).astype("f4")


@pytest.mark.parametrize(("rate", "seconds"), [(8_000, 0.25), (16_000, 1), (44_100, 5), (48_000, 0.25)])
def test_embedding_separates_modulation_rates(rate, seconds):
    clips = [generate_modulated_noise(hertz, seconds, rate, seed) for seed, hertz in enumerate([25, 25, 100])]
    first, same_rate, other_rate = embed_audio(TextureStatistics(rate), clips)
    assert np.linalg.norm(first - same_rate) < np.linalg.norm(first - other_rate)


@pytest.mark.parametrize("gain", [1e-4, 8])
def test_embedding_is_independent_of_gain(gain):
    clip = generate_modulated_noise(10, 1, 16_000, seed=0)
    np.testing.assert_allclose(*embed_audio(TextureStatistics(16_000), [clip, gain * clip]), atol=1e-3)


@pytest.mark.parametrize("sample_count", [1, 999, 1_449, 23_999, 24_001, 160_000])
def test_silence_of_any_length_has_fixed_size(sample_count):
    assert embed_audio(TextureStatistics(16_000), [np.zeros(sample_count, "f4")]).shape == (1, 309)


def test_clips_are_rendered_once_per_sample_rate():
    rendered_rates = []

    def render_clips(rate):
        rendered_rates.append(rate)
        return [generate_modulated_noise(10, 1, rate, seed=0)]

    encoders = [TextureStatistics(rate) for rate in (8_000, 16_000, 8_000)]
    embed_with_encoders(encoders, ["float32"] * 3, render_clips, device="cpu")
    assert rendered_rates == [8_000, 16_000]
