"""Generated sounds of no class: tonal calls, noise bursts and impacts, alone or in a train."""

import numpy as np
from numpy.typing import NDArray

from fsl.core.seeding import create_generator

# The label of a sound of no class in the `events` table.
DISTRACTOR_LABEL = "(no class)"
LOWEST_HERTZ = 150
MAX_PULSE_COUNT = 8


def generate_distractor(source_id: int, sample_count: int, rate: int) -> NDArray[np.float32]:
    """Return the sound that the negative `source_id` determines, shape (`sample_count`,) at `rate` Hz."""
    rng = create_generator(source_id, "distractor")
    period = max(1, sample_count // int(rng.integers(1, MAX_PULSE_COUNT + 1)))
    time = np.linspace(0, 1, max(4, round(period * rng.uniform(0.4, 1))))
    center_hertz = LOWEST_HERTZ * (0.35 * rate / LOWEST_HERTZ) ** rng.random()
    if rng.random() < 0.5:
        octaves = np.interp(time, np.linspace(0, 1, 4), rng.normal(0, 0.25, 4))
        hertz = np.minimum(center_hertz * 2**octaves, 0.45 * rate)
        phase = 2 * np.pi * np.cumsum(hertz) / rate
        harmonics = np.arange(1, min(int(rng.integers(1, 5)), int(rate / 2 / hertz.max())) + 1)
        pulse = np.sin(np.outer(phase, harmonics)) @ rng.uniform(0.2, 0.8) ** harmonics
    else:
        octaves = np.log2(np.maximum(np.fft.rfftfreq(len(time), 1 / rate), 1) / center_hertz)
        response = 1 / (1 + (octaves / rng.uniform(0.2, 1.5)) ** 4)
        pulse = np.fft.irfft(np.fft.rfft(rng.standard_normal(len(time))) * response, len(time))
    pulse *= np.exp(-6 * time) if rng.random() < 0.4 else np.sin(np.pi * time) ** rng.uniform(0.3, 2)
    audio = np.resize(np.pad(pulse, (0, max(0, period - len(pulse)))), sample_count)
    return np.asarray(0.5 * audio / np.abs(audio).max(), np.float32)
