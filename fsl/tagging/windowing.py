"""Cutting a recording into windows that resemble a run's clips, for a classifier that was trained on those.

Each window is scaled to the mixtures' loudness, and their noise is added where the recording has less of its own.
The result therefore does not depend on gain.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fsl.audio.loudness import measure_integrated_lufs
from fsl.audio.reader import SILENT_POWER
from fsl.mixing.noise import generate_brownian_noise

WINDOWS_PER_BLOCK = 120
# With fewer windows, a steady background can't be distinguished from a steady event.
MIN_FLOOR_WINDOWS = 40
FLOOR_PERCENTILE = 10
ACTIVE_MARGIN_DB = 1.5
MAX_SNR_DB = 15
# A window this far below its neighbors is a decay or room noise.
ACTIVE_RANGE_DB = 40
NEIGHBOR_WINDOWS = 10
MAX_BACKGROUND_WINDOWS = 6


@dataclass(frozen=True, eq=False)
class Background:
    """Background estimate for one block: windows at its noise floor, and the mixtures' noise at that level."""

    observed: list[NDArray[np.float32]]
    expected: NDArray[np.float32]


@dataclass(frozen=True)
class Window:
    # Window i is centered on i hops, each of which is half a window.
    index: int
    lufs: float
    audio: NDArray[np.float32]
    background: Background
    # The fraction of the noise power that is the recording's own. The rest was added.
    background_fraction: float


class WindowReader:
    """Reads windows of two `hop_seconds` at `sample_rate` in Hz, for mixtures with noise at `background_lufs`."""

    def __init__(self, sample_rate: int, background_lufs: float, hop_seconds: float) -> None:
        self._sample_rate, self._background_lufs = sample_rate, background_lufs
        self._hop_length = round(hop_seconds * sample_rate)
        noise = np.resize(generate_brownian_noise(0, sample_rate), 2 * self._hop_length)
        self._noise = noise * np.float32(10 ** ((background_lufs - measure_integrated_lufs(noise, sample_rate)) / 20))

    def read_active_windows(self, blocks: Iterable[NDArray[np.float32]]) -> Iterator[Window]:
        """Yield the windows that are louder than the steady background, holding one block of them at a time."""
        history: deque[float] = deque(maxlen=2 * WINDOWS_PER_BLOCK)
        for number, windows in enumerate(
            itertools.batched(self._split_windows(blocks), WINDOWS_PER_BLOCK, strict=False)
        ):
            levels = np.array([self._measure_level(audio) for audio in windows])
            history.extend(levels)
            floor = -np.inf
            if len(history) >= MIN_FLOOR_WINDOWS:
                floor = float(np.percentile(history, FLOOR_PERCENTILE, method="lower"))
            quiet = np.flatnonzero(np.isfinite(levels) & (levels <= floor + ACTIVE_MARGIN_DB))
            quiet = quiet[:: -(-len(quiet) // MAX_BACKGROUND_WINDOWS) or 1]
            observed = [self._normalize_window(windows[index], levels[index], floor)[0] for index in quiet]
            background = Background(observed, self._noise)
            for index, level in enumerate(levels):
                neighbor_level = levels[max(0, index - NEIGHBOR_WINDOWS) : index + NEIGHBOR_WINDOWS + 1].max()
                if level > max(floor + ACTIVE_MARGIN_DB, neighbor_level - ACTIVE_RANGE_DB):
                    audio, fraction = self._normalize_window(windows[index], level, floor)
                    yield Window(number * WINDOWS_PER_BLOCK + index, level, audio, background, fraction)

    def _measure_level(self, audio: NDArray[np.float32]) -> float:
        return measure_integrated_lufs(audio, self._sample_rate) if audio.var() > SILENT_POWER / 100 else -np.inf

    def _normalize_window(
        self, audio: NDArray[np.float32], level: float, floor: float
    ) -> tuple[NDArray[np.float32], float]:
        snr_db = max(level - floor, 0)
        gain_db = self._background_lufs + min(snr_db, MAX_SNR_DB) - level
        fraction = float(10 ** (min(MAX_SNR_DB - snr_db, 0) / 10))
        added_noise = self._noise * np.float32((1 - fraction) ** 0.5)
        return (audio - audio.mean()) * np.float32(10 ** (gain_db / 20)) + added_noise, fraction

    def _split_windows(self, blocks: Iterable[NDArray[np.float32]]) -> Iterator[NDArray[np.float32]]:
        hop_length, sample_count = self._hop_length, 0
        pending = np.empty(0, np.float32)
        for block in blocks:
            # The ends are padded with the audio's mean. Zeros would make a step there, which is a click.
            pending = (
                np.concatenate([pending, block])
                if sample_count
                else np.pad(block, (hop_length, 0), "mean", stat_length=hop_length)
            )
            sample_count += len(block)
            while len(pending) >= 2 * hop_length:
                yield pending[: 2 * hop_length]
                pending = pending[hop_length:]
        if sample_count:
            pending = np.pad(pending, (0, hop_length + -sample_count % hop_length), "mean", stat_length=hop_length)
            for start in range(0, len(pending) - 2 * hop_length + 1, hop_length):
                yield pending[start : start + 2 * hop_length]
