"""The generated backgrounds: the paper's Brownian noise, and varied, non-stationary noise."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from fsl.core.seeding import create_generator

NOISE_SECONDS = 60
# The `background_id` of the Brownian noise, and of the varied noise. A positive one is a source's id.
GENERATED_NOISE_ID, VARIED_NOISE_ID = 0, -1
# True Brownian motion drifts without bound. The spectrum is zero below this frequency, which is inaudible.
LOWEST_HERTZ = 20
TEXTURE_COUNT, TEXTURE_SECONDS = 32, 6
HUM_SHARE = 0.2
LAYER_DEVIATION_DB = 4
# Each layer's mean level and its deviation over time in dB, and its typical modulation rate: a floor, gusts and rustle.
VARIED_LAYERS = ((0, 2, 0.5), (-6, 6, 1.5), (-18, 8, 20))


@lru_cache(maxsize=2)
def generate_brownian_noise(seed: int, rate: int) -> NDArray[np.float32]:
    """Return NOISE_SECONDS of noise at `rate` Hz, with a slope of -6 dB per octave and a peak of 0.5."""
    frequencies = np.fft.rfftfreq(NOISE_SECONDS * rate, 1 / rate)
    spectrum = create_generator(seed, "noise").standard_normal(2 * len(frequencies)).view(np.complex128)
    noise = np.fft.irfft(spectrum * (frequencies >= LOWEST_HERTZ) / np.maximum(frequencies, LOWEST_HERTZ))
    return np.asarray(0.5 * noise / np.abs(noise).max(), np.float32)


def write_noise(path: Path, seed: int, rate: int) -> None:
    """Write `generate_brownian_noise(seed, rate)` to the WAV file `path`."""
    soundfile.write(path, generate_brownian_noise(seed, rate), rate, subtype="FLOAT")


def generate_varied_noise(seed: int, soundscape_id: int, sample_count: int, rate: int) -> NDArray[np.float32]:
    """Return non-stationary noise of shape (`sample_count`,) at `rate` Hz, which differs for each `soundscape_id`.

    It is a sum of textures from a bank, each at a random offset, level and amplitude modulation.
    """
    rng = create_generator(seed, "varied noise", soundscape_id)
    noise = np.zeros(sample_count, np.float32)
    for mean_db, deviation_db, modulation_hertz in VARIED_LAYERS:
        texture = _generate_texture(seed, int(rng.integers(TEXTURE_COUNT)), rate)
        layer = np.resize(np.roll(texture, rng.integers(len(texture))), sample_count)
        step = max(1, round(rate / (modulation_hertz * 2 ** rng.uniform(-1, 1))))
        levels_db = mean_db + rng.normal(0, LAYER_DEVIATION_DB) + rng.normal(0, deviation_db, sample_count // step + 2)
        gains = (10 ** (levels_db / 20)).astype(np.float32)
        envelope = gains[:-1, None] + np.diff(gains)[:, None] * (np.arange(step, dtype=np.float32) / step)
        noise += layer * envelope.ravel()[:sample_count]
    return noise


@lru_cache(maxsize=TEXTURE_COUNT)
def _generate_texture(seed: int, index: int, rate: int) -> NDArray[np.float32]:
    """Return periodic noise with unit variance: a slope of 0 to -6 dB per octave, resonances, and sometimes a hum."""
    rng = create_generator(seed, "texture", index)
    frequencies = np.fft.rfftfreq(TEXTURE_SECONDS * rate, 1 / rate)
    octaves = np.log2(np.maximum(frequencies, LOWEST_HERTZ) / LOWEST_HERTZ)
    knots = np.arange(0, octaves[-1] + 1, 0.5)
    levels_db = rng.uniform(-6, 0) * octaves + np.interp(octaves, knots, rng.normal(0, 4, len(knots)))
    if rng.random() < HUM_SHARE:
        harmonics = rng.integers(50 * TEXTURE_SECONDS, 200 * TEXTURE_SECONDS) * np.arange(1, 9)
        levels_db[harmonics] += rng.uniform(20, 40, len(harmonics))
    spectrum = rng.standard_normal(2 * len(frequencies)).view(np.complex128) * 10 ** (levels_db / 20)
    texture = np.fft.irfft(spectrum * (frequencies >= LOWEST_HERTZ))
    return np.asarray(texture / texture.std(), np.float32)
