"""Synthetic sounds for the demo, which needs no download. Scores on them do not predict scores on real audio."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from fsl.core.seeding import create_generator

RATE = 16_000
FAMILIES = ("tone", "sweep", "bell", "hiss", "pulse")
CLASSES_PER_FAMILY = 5
FILES_PER_CLASS = 24


def write_demo_sounds(destination: Path) -> None:
    """Write a directory of WAV files per class in `destination`. Adjacent classes of a family overlap in pitch."""
    for family in FAMILIES:
        for class_index in range(CLASSES_PER_FAMILY):
            label = f"synthetic_{family}_{class_index + 1}"
            (destination / label).mkdir()
            for file_index in range(FILES_PER_CLASS):
                audio = _synthesize_sound(
                    family, class_index, create_generator(0, label), create_generator(0, label, file_index)
                )
                soundfile.write(destination / label / f"{file_index:02d}.wav", audio, RATE)


def _synthesize_sound(
    family: str, class_index: int, class_rng: np.random.Generator, file_rng: np.random.Generator
) -> NDArray[np.float64]:
    def draw_parameter(low: float, high: float) -> float:
        return class_rng.uniform(low, high) * file_rng.lognormal(0, 0.2)

    base_frequency = 220 * 1.7**class_index * file_rng.lognormal(0, 0.12)
    times = np.arange(int(RATE * draw_parameter(0.4, 1.8))) / RATE
    modulation = np.sin(2 * np.pi * draw_parameter(3, 12) * times)
    if family == "hiss":
        frequencies = np.fft.rfftfreq(len(times), 1 / RATE) + 1
        band_gains = np.exp(-0.5 * (np.log2(frequencies / (2 * base_frequency)) / draw_parameter(0.2, 0.7)) ** 2)
        audio = np.fft.irfft(np.fft.rfft(file_rng.normal(size=len(times))) * band_gains, len(times))
        audio *= 1 + draw_parameter(0.1, 0.7) * modulation
    else:
        glide = (
            2 ** (draw_parameter(0.5, 1.2) * (-1) ** class_index * (times / times[-1] - 0.5))
            if family == "sweep"
            else 1
        )
        pitch = base_frequency * glide * (1 + draw_parameter(0, 0.03) * modulation)
        partial_ratios = np.arange(1, 7) ** (draw_parameter(1.2, 1.6) if family == "bell" else 1)
        partial_ratios = partial_ratios[(partial_ratios * pitch.max() < RATE / 2) | (partial_ratios == 1)]
        phases = 2 * np.pi * np.cumsum(pitch) / RATE
        audio = partial_ratios ** -draw_parameter(0.5, 2) @ np.sin(np.outer(partial_ratios, phases))
        if family == "bell":
            audio *= np.exp(-draw_parameter(2, 5) * times)
        if family == "pulse":
            audio *= np.maximum(modulation, 0) ** 4
    return np.asarray(0.5 * audio / np.abs(audio).max())
