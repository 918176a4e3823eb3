"""Spectrograms at any time scale and frequency band, relative to their own noise floor."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from fsl.encoders.band_filters import build_filter_bank, compute_band_edges

BAND_COUNT = 128
# A sustained sound can fill a recording and become its floor, so this part of the floor's shape is kept.
SUSTAINED_FLOOR_RETENTION = 0.4
WINDOW_HOPS = 8 / 3
MAX_WINDOW_LENGTH = 1_024
MIN_FFT_LENGTH = 512
FLOOR_QUANTILE = 0.3
FLOOR_SMOOTHING_COLUMNS = 4
# The floor is median-filtered across this many bands, so that a steady tone or buzz stays above it.
FLOOR_MEDIAN_BANDS = 127
# Bounds the floor of a clean recording, and of the bands that a codec or a lower sample rate left empty.
DYNAMIC_RANGE_DB = 60
MIN_POWER = 1e-20
# The soft lower bound is this multiple of the floor, which hides most of the texture of the noise.
FLOOR_MULTIPLE = 10

# The encoder gives one frame for this many spectrogram columns.
COLUMNS_PER_FRAME = 8
MAX_SEGMENT_FRAMES = 256
MAX_SEGMENT_SAMPLES = 2**22
MARGIN_FRAMES = 10


@dataclass(frozen=True, order=True)
class Resolution:
    """A spectrogram's sample rate in Hz, and its hop in samples."""

    sample_rate: int
    hop_length: int
    # Whether it is for long sounds, which get finer low bands and keep part of their spectral shape.
    is_sustained: bool = False

    @property
    def hop_seconds(self) -> float:
        return self.hop_length / self.sample_rate

    @property
    def frame_length(self) -> int:
        return COLUMNS_PER_FRAME * self.hop_length

    @property
    def frame_seconds(self) -> float:
        return self.frame_length / self.sample_rate

    @property
    def segment_frames(self) -> int:
        # An even count keeps the encoder's coarsest grid aligned from one segment to the next.
        return min(MAX_SEGMENT_FRAMES, 2 * max(16, MAX_SEGMENT_SAMPLES // (2 * self.frame_length)))

    @property
    def band_hertz(self) -> NDArray[np.float64]:
        """The center frequencies, shape (bands,)."""
        return compute_band_edges(BAND_COUNT, self.is_sustained)[1:-1] * self.sample_rate / 2


@dataclass(frozen=True)
class Segment:
    """Part of a recording, with margins that give the encoder context."""

    audio: NDArray[np.float32]
    # The index in the recording of the frame that is centered on `audio[0]`.
    first_frame: int
    # The frames of `audio` that are not margin. In the last segment it extends past the end.
    core: slice


def split_segments(blocks: Iterable[NDArray[np.float32]], resolution: Resolution) -> Iterator[Segment]:
    """Regroup audio blocks into segments whose cores tile the recording. The last core can be 1.5 times as long."""
    frame_length, core_frames = resolution.frame_length, resolution.segment_frames
    pending: list[NDArray[np.float32]] = []
    sample_count = first_frame = left_margin = 0
    for block in blocks:
        pending.append(block)
        sample_count += len(block)
        while sample_count > (left_margin + 1.5 * core_frames) * frame_length:
            audio = np.concatenate(pending) if len(pending) > 1 else pending[0]
            core_end = left_margin + core_frames
            yield Segment(audio[: (core_end + MARGIN_FRAMES) * frame_length], first_frame, slice(left_margin, core_end))
            pending = [audio[(core_end - MARGIN_FRAMES) * frame_length :]]
            sample_count, left_margin = len(pending[0]), MARGIN_FRAMES
            first_frame += core_end - MARGIN_FRAMES
    if sample_count:
        yield Segment(np.concatenate(pending), first_frame, slice(left_margin, sample_count // frame_length + 2))


def compute_band_power(audio: Tensor, resolution: Resolution) -> Tensor:
    """Map audio of shape (samples,) to power spectral density per Hz, shape (bands, samples // hop_length + 1)."""
    hop_length = resolution.hop_length
    window_length = min(round(WINDOW_HOPS * hop_length), MAX_WINDOW_LENGTH)
    fft_length = max(MIN_FFT_LENGTH, 2 ** math.ceil(math.log2(window_length)))
    # A hop longer than half the window averages several transforms, so that no sample is skipped.
    step_count = next(
        count
        for count in range(max(1, round(2 * hop_length / window_length)), hop_length + 1)
        if hop_length % count == 0
    )
    window = torch.hann_window(window_length, device=audio.device)
    spectrum = torch.stft(
        audio - audio.mean(),
        fft_length,
        hop_length // step_count,
        window_length,
        window,
        pad_mode="reflect" if len(audio) > fft_length else "constant",
        return_complex=True,
    )
    power = build_filter_bank(BAND_COUNT, fft_length, resolution.is_sustained, audio.device) @ (
        spectrum.real.square() + spectrum.imag.square()
    )
    return avg_pool1d(power, step_count, ceil_mode=True) / (window.square().sum() * resolution.sample_rate)


def estimate_noise_floor(power: Tensor, *, is_sustained: bool = False) -> Tensor:
    """Map band power of shape (bands, columns) to the power of its background, shape (bands, 1)."""
    smoothed = avg_pool1d(power, min(FLOOR_SMOOTHING_COLUMNS, power.shape[1]), ceil_mode=True)
    floor = smoothed.kthvalue(max(1, int(FLOOR_QUANTILE * smoothed.shape[1])), dim=1).values
    half_width = FLOOR_MEDIAN_BANDS // 2
    neighbors = pad(floor[None], (half_width, half_width), mode="replicate")[0].unfold(0, FLOOR_MEDIAN_BANDS, 1)
    lower_bound = (smoothed.max() * 10 ** (-DYNAMIC_RANGE_DB / 10)).clamp(min=MIN_POWER)
    log_floor = neighbors.median(dim=1).values.maximum(lower_bound).log()
    return log_floor.lerp(log_floor.mean(), SUSTAINED_FLOOR_RETENTION * is_sustained).exp()[:, None]


def convert_to_image(power: Tensor, floor: Tensor) -> Tensor:
    """Return decibels above `floor`, with a soft lower bound of 0. The result does not depend on gain."""
    return (power / (FLOOR_MULTIPLE * floor)).log1p_().mul_(10 / math.log(10))
