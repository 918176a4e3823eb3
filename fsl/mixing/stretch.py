"""Pitch shift and time stretch together: one WSOLA pass (Verhelst and Roelands, 1993), then one resample."""

import numpy as np
import soxr
from numpy.typing import NDArray

from fsl.core.compilation import compile_function

# Close to SoX's settings for `tempo -s`, which Scaper uses.
HOP_SECONDS = 0.028
OVERLAP_SECONDS = 0.012
SEARCH_SECONDS = 0.016
COARSE_RATE = 8_000
LOST_PEAK_RATIO = 0.1


def shift_and_stretch(
    audio: NDArray[np.float32], rate: int, *, semitones: float, stretch: float
) -> NDArray[np.float32]:
    """Return `audio` (samples,) at `rate` Hz, pitch-shifted by `semitones` and `stretch` times as long."""
    length = max(1, round(len(audio) * stretch))
    pitch_ratio = 2 ** (semitones / 12)
    stretched = (
        _stretch_to_length(audio, int(np.ceil(length * pitch_ratio)) + 1, rate) if stretch * pitch_ratio != 1 else audio
    )
    return (soxr.resample(stretched, rate * pitch_ratio, rate, "MQ") if semitones else stretched)[:length]


def _stretch_to_length(audio: NDArray[np.float32], length: int, rate: int) -> NDArray[np.float32]:
    hop_length, overlap_length, search_length = (
        round(rate * seconds) for seconds in (HOP_SECONDS, OVERLAP_SECONDS, SEARCH_SECONDS)
    )
    stretched = _apply_wsola(audio, length, hop_length, overlap_length, search_length, max(1, rate // COARSE_RATE))
    if measure_peak(stretched) < LOST_PEAK_RATIO * measure_peak(audio):
        # WSOLA dropped an isolated impulse. The residue would be amplified and labelled, so shift the input instead.
        peak_index = int(np.abs(audio).argmax())
        offset = length + peak_index - peak_index * length // len(audio)
        return np.pad(audio, length)[offset : offset + length]
    return stretched


def measure_peak(audio: NDArray[np.float32]) -> float:
    """Return the maximum absolute sample value of the non-empty `audio`."""
    return max(float(audio.max()), -float(audio.min()))


@compile_function(fastmath=True)
def _apply_wsola(
    audio: NDArray[np.float32], length: int, hop_length: int, overlap_length: int, search_length: int, stride: int
) -> NDArray[np.float32]:
    """Overlap-add segments `hop_length` apart, each taken where it best continues the previous one."""
    segment_length = hop_length + overlap_length
    padded = np.zeros(len(audio) + 2 * (segment_length + search_length), np.float32)
    for index in range(len(audio)):
        padded[index] = audio[index]
    output = np.empty(length + segment_length, np.float32)
    ramp = (np.arange(overlap_length) / overlap_length).astype(np.float32)
    start = 0
    for position in range(0, length, hop_length):
        tail = padded[start + hop_length : start + segment_length] if position else padded[:overlap_length]
        if position:
            # Align the centres of segments, to preserve the signal's timing.
            nominal_start = (position + segment_length // 2) * len(audio) // length - segment_length // 2
            # Near the end, stay inside the audio, or the stretched sound would stop early.
            search_start = max(
                0,
                min(
                    nominal_start - search_length // 2, len(audio) - min(hop_length, length - position) - search_length
                ),
            )
            start = _find_best_match(padded, tail, search_start, search_start + search_length, stride)
            start = _find_best_match(padded, tail, max(search_start, start - stride + 1), start + stride, 1)
        source, target = padded[start : start + hop_length], output[position : position + hop_length]
        for index in range(hop_length):
            target[index] = source[index]
        for index in range(overlap_length):
            target[index] = tail[index] + ramp[index] * (source[index] - tail[index])
    return output[:length]


@compile_function(fastmath=True)
def _find_best_match(
    audio: NDArray[np.float32], tail: NDArray[np.float32], search_start: int, search_stop: int, stride: int
) -> int:
    """Return the start index in the search range at which `audio` has the least squared distance to `tail`."""
    best_start, min_distance = search_start, np.float32(3e38)
    for start in range(search_start, search_stop, stride):
        candidate = audio[start : start + len(tail)]
        distance = np.float32(0)
        for index in range(len(tail)):
            difference = candidate[index] - tail[index]
            distance += difference * difference
        if distance < min_distance:
            best_start, min_distance = start, distance
    return best_start
