"""Averaging channels to mono without phase cancellation."""

import numpy as np
from numpy.typing import NDArray

FRAME_SECONDS = 0.02
CONTEXT_FRAMES = 25
CONTEXT_SECONDS = CONTEXT_FRAMES * FRAME_SECONDS
# At this correlation, the average of two equally loud channels is 6 dB below either.
CONTEXT_THRESHOLD = -0.5
# Independent channels reach high correlations by chance in a single frame, so its threshold is stricter.
FRAME_THRESHOLD = -0.99
CROSSFADE_SECONDS = 0.001


class Downmixer:
    """Averages consecutive blocks of one stream, inverting a channel wherever it opposes those before it."""

    def __init__(self, sample_rate: int) -> None:
        self._frame_length = max(round(sample_rate * FRAME_SECONDS), 2)
        crossfade_length = max(sample_rate * CROSSFADE_SECONDS, 1)
        self._crossfade = (np.arange(1, self._frame_length + 1) / crossfade_length).clip(max=1).astype(np.float32)
        self._last_signs: dict[int, float] = {}

    def mix_block(self, block: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the mono mix, shape (samples,), of a non-empty `block` of shape (channels, samples)."""
        channel_count, sample_count = block.shape
        if channel_count == 1:
            return block.reshape(-1)
        padded = np.pad(block, ((0, 0), (0, -sample_count % self._frame_length)), mode="edge")
        frames = padded.reshape(channel_count, -1, self._frame_length)
        total: NDArray[np.float32] = frames[0].copy()
        for index in range(1, channel_count):
            # One inverted pair among many channels correlates weakly with their sum, so each channel is tested too.
            references = [total, *frames[:index]] if index > 1 else [total]
            signs = np.where(_find_opposed_frames(frames[index], references), np.float32(-1), np.float32(1))
            previous_signs = np.append(np.float32(self._last_signs.get(index, signs[0])), signs[:-1])
            self._last_signs[index] = signs[-1]
            if min(signs.min(), previous_signs[0]) < 0:
                frames[index] *= previous_signs[:, None] + (signs - previous_signs)[:, None] * self._crossfade
            total += frames[index]
        return total.reshape(-1)[:sample_count] / np.float32(channel_count)


def _find_opposed_frames(frames: NDArray[np.float32], references: list[NDArray[np.float32]]) -> NDArray[np.bool_]:
    """Return which `frames` are in antiphase with any reference, and not in phase with the first.

    Each signal has the shape (frames, frame_length).
    """
    frames = frames - frames.mean(axis=1, keepdims=True)
    variances, moments = np.vecdot(frames, frames), []
    for reference in references:
        centered = reference - reference.mean(axis=1, keepdims=True)
        moments.append(np.array([np.vecdot(frames, centered), variances, np.vecdot(centered, centered)], np.float64))
    is_opposed: NDArray[np.bool_] = np.any([_detect_antiphase(values) for values in moments], axis=0)
    is_opposed &= moments[0][0] <= 0
    return is_opposed


def _detect_antiphase(moments: NDArray[np.float64]) -> NDArray[np.bool_]:
    """`moments` has shape (3, frames): the covariance of two signals, and their variances."""
    width = min(CONTEXT_FRAMES, moments.shape[1])
    context_moments = np.lib.stride_tricks.sliding_window_view(moments, width, axis=1).sum(axis=2)
    opposed_contexts = _is_correlation_below(context_moments, CONTEXT_THRESHOLD)
    # The contexts before and after a frame are tested separately, so that a polarity change is located to one frame.
    in_opposed_context = np.pad(opposed_contexts, (0, width - 1), "edge") | np.pad(
        opposed_contexts, (width - 1, 0), "edge"
    )
    return in_opposed_context | _is_correlation_below(moments, FRAME_THRESHOLD)


def _is_correlation_below(moments: NDArray[np.float64], threshold: float) -> NDArray[np.bool_]:
    covariance, first_variance, second_variance = moments
    is_below: NDArray[np.bool_] = covariance < threshold * np.sqrt(first_variance * second_variance)
    return is_below
