"""Seeded synthetic audio that every class is trained to reject: steady backgrounds, and generic sounds."""

import numpy as np
from numpy.typing import NDArray

type Audio = NDArray[np.float64]


def generate_colored_noise(rng: np.random.Generator, length: int, exponent: float) -> Audio:
    """Return unit-variance noise whose power falls as frequency to the `exponent`: 0 is white, 1 pink, 2 brown."""
    frequencies = np.maximum(np.fft.rfftfreq(length), 1e-3)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) / frequencies ** (exponent / 2), length)
    return noise / noise.std()


def generate_transitions(rng: np.random.Generator, length: int, sample_rate: int) -> Audio:
    """Return two or three consecutive backgrounds at different levels."""
    boundaries = np.sort(rng.choice(np.arange(1, 16), rng.integers(1, 3), replace=False)) * length // 16
    lengths = np.diff([0, *boundaries, length])
    return np.concatenate([generate_background(rng, one, sample_rate) * 10 ** rng.uniform(-3, -1) for one in lengths])


def generate_background(rng: np.random.Generator, length: int, sample_rate: int) -> Audio:
    """Return silence, mains hum or colored noise."""
    match rng.integers(6):
        case 0:
            return np.zeros(length)
        case 1:
            hertz = rng.choice([50, 60, 100, 120]) * np.arange(1, rng.integers(2, 12))
            amplitudes = np.arange(1, len(hertz) + 1) ** -rng.uniform(0.5, 2) * (hertz < sample_rate / 2)
            # Every harmonic repeats after one second.
            phases = 2 * np.pi * np.outer(hertz, np.arange(min(length, sample_rate)) / sample_rate)
            hum = np.resize(amplitudes @ np.sin(phases + rng.uniform(0, 2 * np.pi, (len(hertz), 1))), length)
            return hum + 10 ** rng.uniform(-5, -1) * rng.standard_normal(length)
    return generate_colored_noise(rng, length, float(rng.choice([0, 1, 2])))


def generate_sounds(rng: np.random.Generator, length: int, hop_length: int) -> Audio:
    """Return repeated chirps, harmonic tones and noise bursts over noise. Their durations scale with `hop_length`."""
    audio = generate_colored_noise(rng, length, rng.uniform(0, 2)) * 10 ** rng.uniform(-2.5, -0.7)
    typical_length, position = hop_length * 10 ** rng.uniform(0.7, 2.6), 0
    timbre_seed = rng.integers(2**32)
    while position < length:
        timbre_seed = rng.integers(2**32) if rng.random() < 0.3 else timbre_seed
        sound = _generate_sound(np.random.default_rng(timbre_seed), round(typical_length * rng.uniform(0.6, 1.4)))
        audio[position : position + len(sound)] += sound[: length - position] * 10 ** rng.uniform(-1, 0)
        position += len(sound) + round(typical_length * 10 ** rng.uniform(-1, 0.3))
    return audio


def _generate_sound(rng: np.random.Generator, length: int) -> Audio:
    """Frequencies are in cycles per sample, and `progress` runs from 0 to 1 over the sound."""
    progress, center = np.linspace(0, 1, length), 10 ** rng.uniform(-2.2, -0.5)
    envelope = np.exp(-rng.choice([0, 3, 8]) * progress) * np.minimum(1, np.minimum(50 * progress, 10 * (1 - progress)))
    envelope *= (1 + np.cos(2 * np.pi * rng.uniform(3, 30) * (rng.random() < 0.3) * progress)) / 2
    if rng.random() < 1 / 3:
        octaves = np.log2((np.fft.rfftfreq(length) + 1e-5) / center) / 10 ** rng.uniform(-0.8, 0.5)
        sound = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * np.exp(-(octaves**2) / 2), length)
    else:
        vibrato = rng.uniform(0, 0.15) * rng.integers(2) * np.sin(2 * np.pi * rng.uniform(1, 12) * progress)
        frequency = center * 2 ** (rng.normal(0, 0.5) * (progress - 0.5) + vibrato)
        harmonics = np.arange(1, rng.choice([1, 1, 3, 12]) + 1, dtype=np.float32)[:, None]
        phase = (2 * np.pi * (np.cumsum(frequency) % 1)).astype(np.float32)
        sound = (np.sin(harmonics * phase) * (harmonics * frequency < 0.5) / harmonics).sum(axis=0)
    result: Audio = sound / (sound.std() + 1e-9) * envelope
    return result
