"""Recordings that are embedded once, so that a refitted classifier scores them without the encoder."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.tagging.detector import KernelClassifier, project_frames
from fsl.tagging.events import collect_candidates
from fsl.tagging.examples import FeatureSpec
from fsl.tagging.features import SpectrogramEncoder, compute_band_levels
from fsl.tagging.parallel import WorkerPool
from fsl.tagging.projection import Projection
from fsl.tagging.spectrogram import Segment, split_segments

SCORED_BLOCK_FRAMES = 2_048


@dataclass(frozen=True)
class FrameIndex:
    """One recording at one feature spec and projection, in half precision: 2 kB for each frame."""

    # Shapes (frames, components) and (frames, steps, bands).
    points: Tensor
    band_levels: Tensor
    seconds: float

    @classmethod
    def from_audio(
        cls,
        blocks: Iterable[NDArray[np.float32]],
        encoder: SpectrogramEncoder,
        spec: FeatureSpec,
        projection: Projection,
        pool: WorkerPool,
    ) -> Self:
        """Embed `blocks`, which are at the sample rate of `spec` and are not empty."""
        projection, sample_count = projection.move_to(encoder.device), 0

        def count_samples() -> Iterator[NDArray[np.float32]]:
            nonlocal sample_count
            for block in blocks:
                sample_count += len(block)
                yield block

        def embed_segment(segment: Segment) -> tuple[Tensor, Tensor]:
            embeddings, image = encoder.embed_audio(segment.audio, spec.resolution)
            levels = compute_band_levels(image, len(embeddings))[segment.core]
            return project_frames(embeddings, segment.core, spec, projection).half().cpu(), levels.half().cpu()

        points, levels = zip(
            *pool.map_ordered(embed_segment, split_segments(count_samples(), spec.resolution)), strict=True
        )
        return cls(torch.cat(points), torch.cat(levels), sample_count / spec.resolution.sample_rate)

    def find_candidates(self, classifier: KernelClassifier) -> dict[str, NDArray[np.float64]]:
        """Return rows of start, end and relative score for each label. `classifier` has the index's projection."""
        blocks = zip(self.points.split(SCORED_BLOCK_FRAMES), self.band_levels.split(SCORED_BLOCK_FRAMES), strict=True)
        tracks = (classifier.compute_tracks(points.float(), levels.float()).numpy() for points, levels in blocks)
        shapes = dict(zip(classifier.labels, classifier.shapes, strict=True))
        candidates = collect_candidates(tracks, classifier.spec.resolution.frame_seconds, shapes)
        return {label: rows.clip(0, [self.seconds, self.seconds, np.inf]) for label, rows in candidates.items()}
