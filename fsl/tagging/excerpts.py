"""Locating an example's audio in its recording, and measuring its frequency band."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.audio.reader import AudioReader
from fsl.files.annotation_record import Annotation
from fsl.tagging.examples import (
    BASE_HOP_SECONDS,
    RECORDING_ID_LENGTH,
    SURVEY_HOP_LENGTH,
    Example,
    get_survey_resolution,
)
from fsl.tagging.spectrogram import Resolution, compute_band_power, estimate_noise_floor, split_segments

MIN_EXAMPLE_SAMPLES = 16
POINT_CONTEXT_SECONDS = 0.5
MAX_EXAMPLE_SECONDS = 60.0
MAX_UNMARKED_SECONDS = 10.0
# In a file with no annotations, sounds with shorter pauses are one example.
MAX_PAUSE_SECONDS = 1.0
ACTIVE_RANGE_DB = 20
# A file whose loudest moment is less than this factor above its typical level is one steady sound.
MIN_PEAK_RATIO = 4


@dataclass(frozen=True)
class Excerpt:
    """Audio from `offset` seconds into a recording, with the interval of interest in the recording's time."""

    audio: NDArray[np.float32]
    offset: float
    start: float
    end: float
    # In Hz, where an annotation gives it.
    band: tuple[float, float] | None = None


def read_excerpts(reader: AudioReader, annotations: Sequence[Annotation]) -> Iterator[tuple[int, Excerpt]]:
    """Yield each annotation's index and its audio with context, in one pass.

    An annotation is omitted if it starts after the recording's end, or if its audio is digital silence.
    """
    rate = reader.sample_rate
    bounds = [_get_context_bounds(annotation, rate) for annotation in annotations]
    waiting = sorted(range(len(bounds)), key=bounds.__getitem__, reverse=True)
    parts: dict[int, list[NDArray[np.float32]]] = {}
    position = 0

    def finish_excerpts(indices: list[int]) -> Iterator[tuple[int, Excerpt]]:
        for index in indices:
            if excerpt := _build_excerpt(
                annotations[index], np.concatenate(parts.pop(index)), bounds[index][0] / rate, rate
            ):
                yield index, excerpt

    for block in reader.read_blocks():
        block_start, position = position, position + len(block)
        while waiting and bounds[waiting[-1]][0] < position:
            parts[waiting.pop()] = []
        for index, blocks in parts.items():
            first, last = bounds[index]
            blocks.append(block[max(0, first - block_start) : last - block_start])
        yield from finish_excerpts([index for index in parts if bounds[index][1] <= position])
    yield from finish_excerpts(list(parts))


def _get_context_bounds(annotation: Annotation, sample_rate: int) -> tuple[int, int]:
    seconds = min(annotation.end - annotation.start, MAX_EXAMPLE_SECONDS)
    context = min(3.0, max(4 * seconds, 0.25)) if seconds else POINT_CONTEXT_SECONDS
    return max(0, int((annotation.start - context) * sample_rate)), int(
        (annotation.start + seconds + context) * sample_rate
    )


def _build_excerpt(
    annotation: Annotation, audio: NDArray[np.float32], offset: float, sample_rate: int
) -> Excerpt | None:
    audio_end = offset + len(audio) / sample_rate
    if annotation.start >= audio_end:
        return None
    if annotation.start == annotation.end:
        excerpt = locate_sound(audio, offset, sample_rate)
    else:
        excerpt = Excerpt(
            audio, offset, annotation.start, min(annotation.end, annotation.start + MAX_EXAMPLE_SECONDS, audio_end)
        )
    if not np.ptp(excerpt.audio[_get_event_slice(excerpt, sample_rate)]):
        return None
    # Raven's default selection covers the whole spectrum, which says nothing about the sound.
    if annotation.high_hertz and annotation.high_hertz < 0.49 * sample_rate:
        return replace(excerpt, band=(annotation.low_hertz or 0.0, annotation.high_hertz))
    return excerpt


def _get_event_slice(excerpt: Excerpt, sample_rate: int) -> slice:
    first = min(round((excerpt.start - excerpt.offset) * sample_rate), max(0, len(excerpt.audio) - MIN_EXAMPLE_SAMPLES))
    return slice(first, max(first + MIN_EXAMPLE_SAMPLES, round((excerpt.end - excerpt.offset) * sample_rate)))


def create_example(
    excerpt: Excerpt, sample_rate: int, file_name: str, file_sha256: str, *, is_annotated: bool, is_negative: bool
) -> Example:
    """Keep the interval's audio, scaled to a peak of 1. Of its context, only the noise floor's spectrum is kept."""
    event = _get_event_slice(excerpt, sample_rate)
    audio = excerpt.audio - excerpt.audio.mean()
    audio /= max(np.abs(audio[event]).max(), 1e-12)
    power = compute_band_power(torch.from_numpy(audio), get_survey_resolution(sample_rate))
    floor = estimate_noise_floor(power)
    columns = slice(event.start // SURVEY_HOP_LENGTH, event.stop // SURVEY_HOP_LENGTH + 1)
    low_hertz, high_hertz = excerpt.band or _measure_band(power[:, columns], floor, audio[event], sample_rate)
    return Example(
        recording_id=file_sha256[:RECORDING_ID_LENGTH],
        file_name=file_name,
        start=float(excerpt.start),
        end=float(excerpt.end),
        sample_rate=sample_rate,
        audio=audio[event].astype(np.float16),
        noise_floor=floor[:, 0].numpy(),
        low_hertz=low_hertz,
        high_hertz=high_hertz,
        is_annotated=is_annotated,
        is_negative=is_negative,
    )


def find_loudest_excerpt(reader: AudioReader) -> Excerpt | None:
    """Return the sound that stands out most in a recording of any length, or None if it is silent."""
    rate, best, best_power = reader.sample_rate, None, 0.0
    resolution = get_survey_resolution(rate)
    # Coarse frames give segments that hold an example of the maximum duration.
    coarse = Resolution(rate, max(SURVEY_HOP_LENGTH, round(BASE_HOP_SECONDS * rate)))
    for segment in split_segments(reader.read_blocks(), coarse):
        # Differencing attenuates wind and rumble.
        differenced = torch.from_numpy(np.diff(segment.audio, prepend=segment.audio[:1]))
        power = float(compute_band_power(differenced, resolution).sum(dim=0).max())
        if power > best_power:
            best, best_power = segment, power
    return locate_sound(best.audio, best.first_frame * coarse.frame_seconds, rate) if best else None


def locate_sound(audio: NDArray[np.float32], offset: float, sample_rate: int) -> Excerpt:
    """Return the sequence of sounds in `audio` around its peak, or all of it if it is steady."""
    resolution = get_survey_resolution(sample_rate)
    power = compute_band_power(torch.from_numpy(audio), resolution)
    envelope = np.convolve((power / estimate_noise_floor(power)).mean(dim=0).numpy(), np.ones(3) / 3, "full")[1:-1]
    baseline, peak = np.quantile(envelope, 0.2), int(envelope.argmax())
    threshold = max(2 * baseline, envelope[peak] * 10 ** (-ACTIVE_RANGE_DB / 10))
    times = (
        np.flatnonzero(envelope >= (threshold if envelope[peak] > MIN_PEAK_RATIO * baseline else 0))
        * resolution.hop_seconds
    )
    peak_time = peak * resolution.hop_seconds
    sequence_ids = np.cumsum(np.diff(times, prepend=times[0]) > MAX_PAUSE_SECONDS)
    times = times[sequence_ids == sequence_ids[np.abs(times - peak_time).argmin()]]
    start = max(times[0], min(peak_time - MAX_UNMARKED_SECONDS / 2, times[-1] - MAX_UNMARKED_SECONDS))
    end = min(times[-1] + resolution.hop_seconds, start + MAX_UNMARKED_SECONDS, len(audio) / sample_rate)
    return Excerpt(audio, offset, offset + min(start, end - 1 / sample_rate), offset + end)


def _measure_band(power: Tensor, floor: Tensor, audio: NDArray[np.float32], sample_rate: int) -> tuple[float, float]:
    """Return the frequencies in Hz between which 90% of an event's power above `floor` lies."""
    band_hertz = get_survey_resolution(sample_rate).band_hertz
    ratio = (power.mean(dim=1) / floor[:, 0]).numpy()
    # Nothing is above the floor of a steady sound.
    excess = (ratio - 2).clip(min=0) if ratio.max() > MIN_PEAK_RATIO else power.mean(dim=1).sqrt().numpy()
    low, high = np.quantile(np.arange(len(band_hertz)), [0.05, 0.95], weights=excess + 1e-30, method="inverted_cdf")
    if high >= 4:
        return float(band_hertz[low]), float(band_hertz[high])
    # The lowest bands are too wide to locate infrasound.
    hertz = np.fft.rfftfreq(len(audio), 1 / sample_rate)
    weights = np.abs(np.fft.rfft((audio - audio.mean()) * np.hanning(len(audio)))) ** 2 * (hertz < band_hertz[5])
    low_hertz, high_hertz = np.quantile(hertz, [0.05, 0.95], weights=weights + 1e-30, method="inverted_cdf")
    return float(low_hertz), float(max(high_hertz, sample_rate / len(audio)))
