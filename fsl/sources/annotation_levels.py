"""Estimating each annotation's frequency band, and its SNR in that band against its recording's unannotated audio."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.fft
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d
from scipy.signal import get_window

from fsl.audio.reader import AudioReader
from fsl.config.mix import MAX_TIME_EXPANSION, MixConfig

MIN_FRAME_LENGTH, MAX_FRAME_LENGTH = 256, 4_096
FRAMES_PER_ANNOTATION = 8
# The noise spectrum is a median over an evenly spaced subset of the unannotated frames, of at most twice this size.
NOISE_FRAME_COUNT = 1_024
MIN_NOISE_FRAMES = 4
# Relative to the median bin. A codec leaves bins above its cutoff empty, where any ratio is meaningless.
NOISE_FLOOR_RATIO = 1e-4
SMOOTHING_BINS = 5
MIN_SNR_DB = -10
# The share of classes whose median upper band limit an encoder must be able to hear.
COVERED_CLASS_SHARE = 0.9


@dataclass(frozen=True)
class RecordingLevels:
    """A recording's native `sample_rate` in Hz, and `low_hertz`, `high_hertz` and `snr` in dB for each annotation."""

    sample_rate: int
    annotations: pd.DataFrame


def measure_recording(path: Path, annotations: pd.DataFrame, channel: int | None = None) -> RecordingLevels:
    """Measure the `annotations` (`start`, `end`, `low_hertz`, `high_hertz`) of `path`, in one pass at its own rate.

    A null band is estimated. The SNR, and such a band, are null if the recording has too little unannotated audio.
    Raises `BadAudioError` if the file has no usable audio.
    """
    reader = AudioReader(path, channel)
    rate = reader.sample_rate
    median_length = max(float((annotations.end - annotations.start).median()) * rate / FRAMES_PER_ANNOTATION, 1)
    frame_length = int(np.clip(2 ** round(math.log2(median_length)), MIN_FRAME_LENGTH, MAX_FRAME_LENGTH))
    # Frame i is centred on sample i * frame_length / 2. An annotation has at least the frame nearest to it.
    positions = annotations[["start", "end"]].to_numpy().clip(max=2**40) * rate / (frame_length // 2)
    firsts = positions[:, 0].round().astype(np.int64)
    stops = np.maximum(positions[:, 1].round().astype(np.int64), firsts + 1)
    spectra, noise = _accumulate_spectra(_iterate_power_blocks(reader, frame_length), firsts, stops)
    frequencies = np.fft.rfftfreq(frame_length, 1 / rate)
    rows = [
        _measure_annotation(spectrum, noise, frequencies, low, high)
        for spectrum, low, high in zip(spectra, annotations.low_hertz, annotations.high_hertz, strict=True)
    ]
    return RecordingLevels(rate, pd.DataFrame(rows, annotations.index, ["low_hertz", "high_hertz", "snr"]))


def _iterate_power_blocks(reader: AudioReader, frame_length: int) -> Iterator[NDArray[np.float32]]:
    """Yield the power spectra of consecutive frames that overlap by half, each of shape (frames, bins)."""
    hop_length, window = frame_length // 2, get_window("hann", frame_length).astype(np.float32)
    pending = np.zeros(hop_length, np.float32)
    for block in reader.read_blocks():
        pending = np.concatenate([pending, block])
        if len(pending) >= frame_length:
            frames = np.lib.stride_tricks.sliding_window_view(pending, frame_length)[::hop_length]
            yield np.square(np.abs(scipy.fft.rfft(frames * window)))
            pending = pending[len(frames) * hop_length :]


def _accumulate_spectra(
    blocks: Iterator[NDArray[np.float32]], firsts: NDArray[np.int64], stops: NDArray[np.int64]
) -> tuple[list[NDArray[np.float64] | None], NDArray[np.float64] | None]:
    """Return the mean spectrum of each range of frames, and that of the noise. Each is None if it has no frames."""
    sums: dict[int, NDArray[np.float64]] = {}
    noise_frames: list[NDArray[np.float32]] = []
    offset, noise_count, stride = 0, 0, 1
    for powers in blocks:
        is_noise = np.ones(len(powers), dtype=bool)
        # The frames next to an annotation overlap it.
        for index in np.flatnonzero((firsts - 1 < offset + len(powers)) & (stops + 1 > offset)).tolist():
            first, stop = firsts[index] - offset, stops[index] - offset
            sums[index] = sums.get(index, 0) + powers[max(first, 0) : max(stop, 0)].sum(axis=0, dtype=np.float64)
            is_noise[max(first - 1, 0) : stop + 1] = False
        noise_frames.extend(powers[np.flatnonzero(is_noise)[-noise_count % stride :: stride]])
        noise_count, offset = noise_count + int(is_noise.sum()), offset + len(powers)
        while len(noise_frames) > 2 * NOISE_FRAME_COUNT:
            noise_frames, stride = list(np.array(noise_frames[::2])), 2 * stride
    frame_counts = np.minimum(stops, offset) - firsts
    spectra = [sums[index] / count if count > 0 else None for index, count in enumerate(frame_counts)]
    if len(noise_frames) < MIN_NOISE_FRAMES:
        return spectra, None
    # The median ignores unannotated calls. A noise bin's power is exponential, so its median is ln 2 times its mean.
    noise = np.median(noise_frames, axis=0).astype(np.float64) / math.log(2)
    return spectra, np.maximum(noise, max(NOISE_FLOOR_RATIO * float(np.median(noise)), 1e-12))


def _measure_annotation(
    spectrum: NDArray[np.float64] | None,
    noise: NDArray[np.float64] | None,
    frequencies: NDArray[np.float64],
    low_hertz: float,
    high_hertz: float,
) -> tuple[float, float, float]:
    if spectrum is None or noise is None:
        return low_hertz, high_hertz, math.nan
    if math.isnan(low_hertz) and math.isnan(high_hertz):
        first, last = _find_band(spectrum / noise)
        low_hertz, high_hertz = frequencies[first], frequencies[last]
    else:
        limits = np.array([np.fmax(low_hertz, 0), np.fmin(high_hertz, frequencies[-1])])
        first, last = np.minimum((limits / frequencies[1]).round().astype(int), len(frequencies) - 1)
    ratio = spectrum[first : last + 1].sum() / noise[first : last + 1].sum()
    return low_hertz, high_hertz, 10 * math.log10(max(ratio - 1, 10 ** (MIN_SNR_DB / 10)))


def _find_band(ratios: NDArray[np.float64]) -> tuple[int, int]:
    """Return the first and last bin of the range with the largest sum of its level in dB over half the peak level."""
    levels_db = 10 * np.log10(np.maximum(uniform_filter1d(ratios, SMOOTHING_BINS), 1))
    cumulative = np.concatenate([[0], np.cumsum(levels_db - levels_db.max() / 2)])
    stop = max(int(np.argmax(cumulative - np.minimum.accumulate(cumulative))), 1)
    return int(np.argmin(cumulative[:stop])), stop - 1


def choose_time_expansion(mix: MixConfig, annotations: pd.DataFrame) -> int:
    """Return `mix.time_expansion`, or for `auto` the least factor that puts the classes' bands below `mix.rate` / 2.

    `annotations` has `label`, `high_hertz`, and its recording's `sample_rate`, which bounds an unknown band.
    """
    if mix.time_expansion != "auto":
        return mix.time_expansion
    limits = np.fmin(annotations.high_hertz, annotations.sample_rate / 2)
    top_hertz = limits.groupby(annotations.label).median().quantile(COVERED_CLASS_SHARE, interpolation="higher")
    return int(np.clip(math.ceil(2 * top_hertz / mix.rate), 1, MAX_TIME_EXPANSION))
