"""Decoding audio files to mono at a requested sample rate, and detecting their active spans."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import NDArray

from fsl.audio.decoder import BadAudioError, Decoder
from fsl.audio.downmix import CONTEXT_SECONDS, Downmixer

FRAME_SECONDS = 0.01
SILENT_POWER = 1e-8
BLOCK_SECONDS = 4
# Beyond this, a sample overflows half precision. It is 96 dB above full scale.
MAX_AMPLITUDE = 65_504

ACTIVE_RANGE_DB = 30
SPAN_RANGE_DB = 15
MAX_PAUSE_FRAMES = 50
MARGIN_FRAMES = 2


def describe_partial_decoding(path: Path, loss: str) -> str:
    """Return the notice for the file at `path`, whose `AudioReader.loss` is `loss`."""
    return f"{path} was decoded only in part: {loss}."


class AudioReader:
    """Reads a local audio file as mono. Construction and iteration raise `BadAudioError` if it has no usable audio.

    Args:
        path: The file. Its format is detected from its content.
        channel: The channel to read, from 1. None averages the channels, without phase cancellation.

    Attributes:
        sample_rate: The file's sample rate in Hz.
        estimated_seconds: The duration according to the header, or None if it gives none.
        loss: What could not be decoded, or None. It is set when `read_blocks` is exhausted.
    """

    def __init__(self, path: Path, channel: int | None = None) -> None:
        if channel is not None and channel < 1:
            raise ValueError(f"channel={channel} must be at least 1")
        self._decoder, self._channel = Decoder(path), channel
        self.sample_rate = self._decoder.sample_rate
        self.estimated_seconds = self._decoder.estimated_seconds
        self.loss: str | None = None

    def read_blocks(self, sample_rate: int | None = None) -> Iterator[NDArray[np.float32]]:
        """Yield non-empty blocks of shape (samples,) at `sample_rate` in Hz, which defaults to the file's."""
        output_rate = sample_rate or self.sample_rate
        # The rate and the channel count can change where two recordings were concatenated.
        for (input_rate, _), frames in groupby(self._decoder.read_frames(), lambda frame: (frame[0], len(frame[1]))):
            blocks = self._mix_frames((samples for _, samples in frames), input_rate)
            yield from filter(len, _resample_blocks(blocks, input_rate, output_rate))
        self.loss = self._decoder.loss

    def _mix_frames(self, frames: Iterator[NDArray[np.float32]], sample_rate: int) -> Iterator[NDArray[np.float32]]:
        downmixer = Downmixer(sample_rate)
        for block in _join_frames(frames, sample_rate):
            if self._channel is not None and self._channel > len(block):
                raise BadAudioError(f"has {len(block)} channel(s), so channel {self._channel} does not exist")
            selected = block if self._channel is None else block[self._channel - 1 : self._channel]
            peak = np.maximum(selected.max(), -selected.min())
            if not np.isfinite(peak):
                raise BadAudioError("holds samples that are not numbers")
            if peak > MAX_AMPLITUDE:
                raise BadAudioError("holds samples far outside the range -1 to 1")
            yield downmixer.mix_block(selected)


def _join_frames(frames: Iterator[NDArray[np.float32]], sample_rate: int) -> Iterator[NDArray[np.float32]]:
    """Concatenate frames of shape (channels, samples) into blocks, none shorter than the downmixer's context."""
    context_length = max(round(CONTEXT_SECONDS * sample_rate), 1)
    pending: list[NDArray[np.float32]] = []
    sample_count = 0
    for frame in frames:
        pending.append(frame)
        sample_count += frame.shape[1]
        if sample_count > BLOCK_SECONDS * sample_rate + context_length:
            block = np.concatenate(pending, axis=1)
            pending, sample_count = [block[:, -context_length:]], context_length
            yield block[:, :-context_length]
    yield np.concatenate(pending, axis=1)


def _resample_blocks(
    blocks: Iterator[NDArray[np.float32]], input_rate: int, output_rate: int
) -> Iterator[NDArray[np.float32]]:
    if input_rate == output_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(input_rate, output_rate, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def stream_mono(path: Path, rate: int, channel: int | None = None) -> Iterator[NDArray[np.float32]]:
    """Yield a file's audio as mono blocks at `rate` in Hz. Use `AudioReader` to learn what was not decoded."""
    yield from AudioReader(path, channel).read_blocks(rate)


def read_mono(path: Path, rate: int, channel: int | None = None) -> NDArray[np.float32]:
    """Return all of `stream_mono`'s blocks, shape (samples,)."""
    return np.concatenate([np.empty(0, np.float32), *stream_mono(path, rate, channel)])


def resample_audio(audio: NDArray[np.float32], from_rate: float, to_rate: float) -> NDArray[np.float32]:
    """Resample `audio` (samples,) from `from_rate` to `to_rate`, both in Hz. Equal rates return it uncopied."""
    return audio if from_rate == to_rate else soxr.resample(audio, from_rate, to_rate)


def get_frame_length(rate: int) -> int:
    """Return the number of samples in a 10 ms frame at `rate` Hz."""
    return round(rate * FRAME_SECONDS)


def compute_frame_powers(audio: NDArray[np.floating], rate: int) -> NDArray[np.floating]:
    """Return the variance of each complete 10 ms frame of `audio` (samples,) at `rate` Hz, shape (frames,)."""
    frame_length = get_frame_length(rate)
    return audio[: len(audio) // frame_length * frame_length].reshape(-1, frame_length).var(axis=1)


def find_active_spans(powers: NDArray[np.floating]) -> NDArray[np.intp]:
    """Return the start and exclusive end frame of each active span in `powers` (frames,), shape (spans, 2).

    No pause inside a span exceeds 0.5 s, so every 1 s window on it contains signal. Spans more than SPAN_RANGE_DB
    below the maximum are dropped as background noise, which mixing would amplify and label as the class.
    """
    if len(powers) < 2:
        raise BadAudioError("empty or shorter than 20 ms")
    max_power = powers.max()
    if max_power < SILENT_POWER:
        raise BadAudioError("silent")
    active_frames = np.flatnonzero(powers >= max_power * 10 ** (-ACTIVE_RANGE_DB / 10))
    first_indices = np.flatnonzero(np.diff(active_frames, prepend=-np.inf) > MAX_PAUSE_FRAMES)
    last_indices = np.append(first_indices[1:], len(active_frames)) - 1
    is_loud = np.maximum.reduceat(powers[active_frames], first_indices) >= max_power * 10 ** (-SPAN_RANGE_DB / 10)
    spans = np.stack(
        [active_frames[first_indices] - MARGIN_FRAMES, active_frames[last_indices] + 1 + MARGIN_FRAMES], axis=1
    )
    return np.asarray(spans[is_loud].clip(0, len(powers)))
