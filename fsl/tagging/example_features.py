"""Embedding examples, in their own recordings or from their stored excerpts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.audio.reader import resample_audio
from fsl.tagging.examples import Example, ExampleFeatures, FeatureSpec, get_survey_resolution
from fsl.tagging.features import SpectrogramEncoder, pool_frames
from fsl.tagging.spectrogram import (
    COLUMNS_PER_FRAME,
    MARGIN_FRAMES,
    Resolution,
    convert_to_image,
    estimate_noise_floor,
    split_segments,
)

MAX_EVENT_ROWS = 8
MAX_CONTEXT_ROWS = 32
CONTEXT_GUARD_FRAMES = 0.5
# An unannotated file is often a clean recording of the sound alone, so it is also embedded over pink noise.
AUGMENTATION_SNRS_DB = (10,)


def select_evenly(count: int, limit: int) -> NDArray[np.intp]:
    """Return at most `limit` evenly spaced indices below `count`."""
    selected_count = min(count, limit)
    return ((np.arange(selected_count) + 0.5) * count / max(1, selected_count)).astype(np.intp)


def embed_examples(
    encoder: SpectrogramEncoder,
    blocks: Iterable[NDArray[np.float32]],
    resolution: Resolution,
    classes: Sequence[tuple[Sequence[Example], int]],
) -> dict[Example, ExampleFeatures]:
    """Embed the examples of one recording, in one pass over the segments that contain any.

    Args:
        encoder: The model's encoder.
        blocks: The recording's audio at the sample rate of `resolution`.
        resolution: The resolution that these classes share.
        classes: Each class's examples in this recording, and its pooling width in frames.
    """
    event_frames = {example: _list_event_frames(example, resolution) for examples, _ in classes for example in examples}
    event_rows: dict[Example, list[Tensor]] = defaultdict(list)
    context_rows: dict[Example, list[Tensor]] = defaultdict(list)
    band_levels: dict[Example, Tensor] = {}
    for segment in split_segments(blocks, resolution):
        core = np.arange(segment.core.start, segment.core.stop)
        present = {
            example: rows
            for example, frames in event_frames.items()
            if len(rows := np.intersect1d(frames - segment.first_frame, core))
        }
        if not present:
            continue
        power, floor = encoder.compute_power(segment.audio, resolution)
        image = convert_to_image(power, floor)
        embeddings = encoder.embed_image(image)
        for examples, width in classes:
            pooled = pool_frames(embeddings, resolution, width)
            local_examples = [example for example in examples if example in present]
            for example in local_examples:
                rows = present[example].clip(max=len(pooled) - 1)
                first_column = min(
                    round(example.start / resolution.hop_seconds) - segment.first_frame * COLUMNS_PER_FRAME,
                    power.shape[1] - 1,
                )
                columns = slice(
                    max(0, first_column), max(0, first_column + round(example.seconds / resolution.hop_seconds)) + 1
                )
                band_levels[example] = image[:, columns].mean(dim=1).cpu()
                noisy_images = [] if example.is_annotated else _add_pink_noise(power, columns, resolution)
                variants = [
                    pooled,
                    *(pool_frames(encoder.embed_image(noisy), resolution, width) for noisy in noisy_images),
                ]
                event_rows[example].append(torch.stack([variant[rows] for variant in variants]).half().cpu())
            if owners := [example for example in local_examples if example.is_annotated and not example.is_negative]:
                rows = _list_context_frames(examples, core + segment.first_frame, resolution) - segment.first_frame
                context_rows[owners[-1]].append(pooled[rows[rows < len(pooled)]].half().cpu())
    return {
        example: ExampleFeatures(
            torch.cat(parts, dim=1), torch.cat([parts[0][0, :0], *context_rows[example]]), band_levels[example]
        )
        for example, parts in event_rows.items()
    }


def embed_excerpt(encoder: SpectrogramEncoder, example: Example, spec: FeatureSpec) -> ExampleFeatures:
    """Embed an example without its recording: its excerpt, between stretches of noise at its noise floor."""
    rate, excerpt = example.sample_rate, example.audio.astype(np.float32)
    margin = max(round((MARGIN_FRAMES + spec.pool_frames) * spec.resolution.frame_seconds * rate), len(excerpt) // 2)
    length = len(excerpt) + 2 * margin
    density = np.interp(np.fft.rfftfreq(length, 1 / rate), get_survey_resolution(rate).band_hertz, example.noise_floor)
    white_spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(length))
    audio = np.fft.irfft(white_spectrum * np.sqrt(density * rate), length).astype(np.float32)
    # A short crossfade avoids a click where the annotation cut the sound.
    fade = np.minimum(1, np.minimum(np.arange(len(excerpt)), np.arange(len(excerpt))[::-1]) * 50 / len(excerpt))
    audio[margin:-margin] += fade * (excerpt - audio[margin:-margin])
    shifted = replace(example, start=margin / rate, end=(margin + len(excerpt)) / rate)
    blocks = [resample_audio(audio, rate, spec.resolution.sample_rate)]
    features = embed_examples(encoder, blocks, spec.resolution, [([shifted], spec.pool_frames)])[shifted]
    return replace(features, context=features.context[:0])


def _list_event_frames(example: Example, resolution: Resolution) -> NDArray[np.intp]:
    """Return frames whose centers are inside the example, or else the nearest one."""
    first, last = example.start / resolution.frame_seconds, example.end / resolution.frame_seconds
    frames = np.arange(math.ceil(first), math.ceil(last))
    if not len(frames):
        return np.array([round((first + last) / 2)])
    return frames[select_evenly(len(frames), MAX_EVENT_ROWS)]


def _list_context_frames(
    examples: Sequence[Example], frames: NDArray[np.intp], resolution: Resolution
) -> NDArray[np.intp]:
    """Return a sample of `frames` that are unannotated, and earlier than the class's last annotation."""
    intervals = np.array([(example.start, example.end) for example in examples]) / resolution.frame_seconds
    guarded_starts, guarded_ends = intervals[:, 0] - CONTEXT_GUARD_FRAMES, intervals[:, 1] + CONTEXT_GUARD_FRAMES
    is_annotated = ((frames[:, None] >= guarded_starts) & (frames[:, None] <= guarded_ends)).any(axis=1)
    frames = frames[~is_annotated & (frames < intervals[:, 1].max())]
    selected: NDArray[np.intp] = frames[select_evenly(len(frames), MAX_CONTEXT_ROWS)]
    return selected


def _add_pink_noise(power: Tensor, event_columns: slice, resolution: Resolution) -> list[Tensor]:
    """Return an image for each SNR, as if the sound had been recorded in a longer stretch of pink noise."""
    rng = np.random.default_rng(0)
    slope = 1 / resolution.band_hertz.clip(min=0.0025 * resolution.sample_rate)[:, None]
    # A band averages about two FFT bins, so its power has a gamma distribution.
    noise = torch.from_numpy(rng.gamma(2, 0.5, power.shape) * slope / slope.mean()).to(power)
    levels = power[:, event_columns].mean(dim=0)
    event_level = levels[levels >= 0.03 * levels.max()].mean().clamp(min=1e-20)
    scaled_noises = [noise * event_level * 10 ** (-snr_db / 10) for snr_db in AUGMENTATION_SNRS_DB]
    return [
        convert_to_image(power + scaled, estimate_noise_floor(scaled, is_sustained=resolution.is_sustained))
        for scaled in scaled_noises
    ]
