"""The detection baseline: scikit-maad's spectrogram cross-correlation, with the settings of its documented example."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from maad import rois, sound, util
from numpy.typing import NDArray
from scipy import signal

from fsl.files.annotation_record import Annotation
from fsl.machine import get_default_worker_count

WINDOW_LENGTH, HOP_LENGTH, RANGE_DB = 1_024, 512, 80
MIN_CORRELATION, MIN_BAND_HERTZ = 0.2, 1_000
# Longer inputs are matched in parts, which is faster and bounds the memory.
PART_COLUMNS = 8_000


def compute_spectrogram(audio: NDArray[np.float32], sample_rate: int) -> NDArray[np.float32]:
    power = sound.spectrogram(audio, sample_rate, nperseg=WINDOW_LENGTH, noverlap=WINDOW_LENGTH - HOP_LENGTH)[0]
    return np.asarray(util.power2dB(power + 1e-20, db_range=RANGE_DB * 2), dtype=np.float32)


class TemplateMatcher:
    """Holds the spectrograms of `paths`, which share a sample rate."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._sample_rate = list(paths), soundfile.info(paths[0]).samplerate
        self._hop_seconds = HOP_LENGTH / self._sample_rate
        with ThreadPoolExecutor(get_default_worker_count()) as executor:
            spectrograms = list(executor.map(self._read_spectrogram, paths))
        self._offsets = np.cumsum([0, *(values.shape[1] for values in spectrograms)])
        self._spectrogram = np.concatenate(spectrograms, axis=1)

    def detect_events(
        self, support: Mapping[str, Sequence[Annotation]], bands: Mapping[str, tuple[float, float]]
    ) -> pd.DataFrame:
        """Return file, label, start, end and score. Each support file gives its annotation of median duration."""
        with ThreadPoolExecutor(get_default_worker_count()) as executor:
            return pd.concat(
                executor.map(lambda label: self._detect_class(label, support[label], bands[label]), support)
            )

    def _read_spectrogram(self, path: Path) -> NDArray[np.float32]:
        blocks = soundfile.blocks(path, PART_COLUMNS * HOP_LENGTH + HOP_LENGTH, HOP_LENGTH, dtype="float32")
        return np.concatenate(
            [compute_spectrogram(block, self._sample_rate) for block in blocks if len(block) > WINDOW_LENGTH], axis=1
        )

    def _detect_class(self, label: str, annotations: Sequence[Annotation], band: tuple[float, float]) -> pd.DataFrame:
        padding = max(0.0, MIN_BAND_HERTZ - (band[1] - band[0])) / 2
        low, high = (
            max(0, round(hertz * WINDOW_LENGTH / self._sample_rate)) for hertz in (band[0] - padding, band[1] + padding)
        )
        templates = []
        for path in dict.fromkeys(annotation.path for annotation in annotations if annotation.path):
            events = sorted(
                (event for event in annotations if event.path == path), key=lambda event: event.end - event.start
            )
            event = events[len(events) // 2]
            first = max(0, round(event.start / self._hop_seconds) - 1)
            column_count = max(3, round((event.end - event.start) / self._hop_seconds))
            templates.append(self._read_spectrogram(path)[low : high + 1, first : first + column_count])
        correlations = np.stack(
            [self._correlate_template(self._spectrogram[low : high + 1], template) for template in templates]
        )
        widths = np.array([template.shape[1] for template in templates])
        peaks = signal.find_peaks(correlations.max(axis=0), MIN_CORRELATION, distance=np.median(widths))[0]
        file_indices = np.searchsorted(self._offsets, peaks, side="right") - 1
        centers = (peaks - self._offsets[file_indices] + 1) * self._hop_seconds
        half_widths = widths[correlations[:, peaks].argmax(axis=0)] * self._hop_seconds / 2
        return pd.DataFrame(
            {
                "file": [str(self._paths[index]) for index in file_indices],
                "label": label,
                "start": (centers - half_widths).clip(min=0),
                "end": centers + half_widths,
                "score": correlations[:, peaks].max(axis=0),
            }
        )

    def _correlate_template(
        self, spectrogram: NDArray[np.float32], template: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        parts = np.array_split(spectrogram, max(1, spectrogram.shape[1] // PART_COLUMNS), axis=1)
        times = np.arange(2 * PART_COLUMNS) * self._hop_seconds
        return np.concatenate([rois.template_matching(part, template, times, None, peak_th=1)[0] for part in parts])
