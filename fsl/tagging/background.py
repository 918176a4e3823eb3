"""Bounded samples of embeddings from unlabelled recordings and from synthetic audio."""

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.audio.decoder import BadAudioError
from fsl.audio.reader import AudioReader
from fsl.core.seeding import compute_stable_id, create_generator
from fsl.tagging.example_features import select_evenly
from fsl.tagging.features import SpectrogramEncoder, compute_context_view, compute_local_view, measure_frame_levels
from fsl.tagging.parallel import WorkerPool
from fsl.tagging.spectrogram import Resolution, Segment, split_segments
from fsl.tagging.synthetic import generate_background, generate_sounds, generate_transitions

BACKGROUND_ROWS = 8_000
# Frames that are embedded to draw the rows from: 50 and 15 minutes at the base resolution. Adaptation is repeated
# by every `tag` command, so it gets fewer.
TEACHING_FRAME_BUDGET, ADAPTATION_FRAME_BUDGET = 62_500, 18_750
MAX_DECODED_FRAMES = 500_000
MIN_SAMPLED_FILES = 16
# For each kind of synthetic audio: the clip count, the frames of a clip, and the rows that are sampled.
# A step between two noises can resemble any broadband class, so there are many of those.
NOISE_SIZES, TRANSITION_SIZES, SOUND_SIZES = (32, 7, 96), (96, 23, 720), (32, 39, 256)
# Sampling favors frames with sound in them, in proportion to their decibels above this level.
QUIET_LEVEL_DB, MAX_SAMPLING_WEIGHT = 2, 25


@dataclass
class Sample:
    """Frames that were sampled for the pooling widths `widths`."""

    widths: list[int]
    # Both have one entry for each segment. Rows have shape (rows, widths + 1, dimensions): the local view for each
    # width, then the context view. They are not concatenated, which would double the peak memory.
    keys: list[Tensor]
    rows: list[Tensor]
    # The number of frames that were embedded.
    frame_count: int = 0

    def get_embeddings(self, width: int) -> Tensor:
        """Return the rows in random order, shape (rows, views, dimensions)."""
        positions = torch.cat(self.keys).argsort().argsort()
        embeddings = self.rows[0].new_empty(len(positions), 2, self.rows[0].shape[2])
        for part_positions, rows in zip(positions.split(list(map(len, self.keys))), self.rows, strict=True):
            embeddings[part_positions] = rows[:, [self.widths.index(width), -1]]
        return embeddings

    def keep_smallest_keys(self, count: int) -> float:
        """Remove all but `count` rows, and return the largest remaining key, or infinity if there are fewer rows."""
        if sum(map(len, self.keys)) <= count:
            return math.inf
        limit = float(torch.cat(self.keys).kthvalue(count).values)
        for index, keys in enumerate(self.keys):
            self.keys[index], self.rows[index] = keys[keys <= limit], self.rows[index][keys <= limit]
        return limit


class EmbeddingSampler:
    """Samples frames at one resolution, with the same frames for each pooling width in `widths`."""

    def __init__(
        self, encoder: SpectrogramEncoder, pool: WorkerPool, resolution: Resolution, widths: Collection[int]
    ) -> None:
        self._encoder, self._pool, self._resolution, self._widths = encoder, pool, resolution, sorted(set(widths))

    def sample_synthetic_audio(self) -> list[Sample]:
        """Return embeddings of steady backgrounds, of transitions between them, and of generic sounds."""
        rate, hop_length = self._resolution.sample_rate, self._resolution.hop_length
        return [
            self._sample_clips(partial(generate_background, sample_rate=rate), *NOISE_SIZES),
            self._sample_clips(partial(generate_transitions, sample_rate=rate), *TRANSITION_SIZES),
            self._sample_clips(partial(generate_sounds, hop_length=hop_length), *SOUND_SIZES),
        ]

    def sample_recordings(
        self, paths: Sequence[Path], frame_budget: int, channel: int | None, warn: Callable[[str], object]
    ) -> Sample:
        """Return embeddings from a bounded part of `paths`. The result is empty if none can be read."""
        return self._sample_segments(self._read_segments(paths, frame_budget, channel, warn), BACKGROUND_ROWS)

    def _sample_clips(
        self,
        generate_clip: Callable[[np.random.Generator, int], NDArray[np.float64]],
        clip_count: int,
        frame_count: int,
        row_count: int,
    ) -> Sample:
        length = frame_count * self._resolution.frame_length
        clips = (generate_clip(create_generator(0, "synthetic", index), length) for index in range(clip_count))
        return self._sample_segments((Segment(clip.astype(np.float32), 0, slice(None)) for clip in clips), row_count)

    def _read_segments(
        self, paths: Sequence[Path], frame_budget: int, channel: int | None, warn: Callable[[str], object]
    ) -> Iterator[Segment]:
        """Yield segments of about `frame_budget` frames in total, spread evenly over a random subset of the files."""
        resolution, frame_counts = self._resolution, dict[Path, float]()
        total_frames = min_embedded_frames = 0.0
        file_limit = MAX_DECODED_FRAMES / min(len(paths), MIN_SAMPLED_FILES)
        for path in sorted(paths, key=lambda path: compute_stable_id(path.name)):
            # Every selected file gives at least one segment.
            if total_frames >= MAX_DECODED_FRAMES or min_embedded_frames >= frame_budget:
                break
            try:
                seconds = AudioReader(path, channel).estimated_seconds
            except BadAudioError as error:
                warn(f"{path} is not used as background: {error}.")
                continue
            frame_counts[path] = min((seconds or 0) / resolution.frame_seconds or resolution.segment_frames, file_limit)
            total_frames += frame_counts[path]
            min_embedded_frames += min(frame_counts[path], resolution.segment_frames)
        for path, frame_count in frame_counts.items():
            segment_count = max(1, round(frame_count / resolution.segment_frames))
            selected_count = min(segment_count, max(1, round(segment_count * frame_budget / total_frames)))
            indices = set(select_evenly(segment_count, selected_count).tolist())
            # `tag` reports a file that fails while decoding. Its first segments are still valid background.
            with contextlib.suppress(BadAudioError):
                segments = split_segments(AudioReader(path, channel).read_blocks(resolution.sample_rate), resolution)
                for index, segment in enumerate(itertools.islice(segments, max(indices) + 1)):
                    if index in indices:
                        yield segment

    def _sample_segments(self, segments: Iterable[Segment], row_count: int) -> Sample:
        """Weighted sampling without replacement, by exponential keys (Efraimidis and Spirakis, 2006)."""
        rng, sample, limit = create_generator(0, "frames"), Sample(self._widths, [], []), math.inf
        for rows, weights in self._pool.map_ordered(self._embed_segment, segments):
            keys = torch.from_numpy(rng.exponential(size=len(weights))) / weights
            sample.frame_count += len(rows)
            sample.keys.append(keys[keys < limit])
            sample.rows.append(rows[keys < limit])
            if sum(map(len, sample.keys)) > 1.25 * row_count:
                limit = sample.keep_smallest_keys(row_count)
        sample.keep_smallest_keys(row_count)
        return sample

    def _embed_segment(self, segment: Segment) -> tuple[Tensor, Tensor]:
        """Return `Sample`'s rows for every frame, and sampling weights of shape (frames,)."""
        embeddings, image = self._encoder.embed_audio(segment.audio, self._resolution)
        views = [compute_local_view(embeddings, self._resolution, width) for width in self._widths]
        views.append(compute_context_view(embeddings, self._resolution))
        weights = (measure_frame_levels(image) - QUIET_LEVEL_DB).clamp(1, MAX_SAMPLING_WEIGHT)
        return torch.stack([view[segment.core].half() for view in views], dim=1).cpu(), weights[segment.core].cpu()
