"""Detectors: what maps a recording's audio to a score for each frame and class."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.tagging.events import EventShape
from fsl.tagging.examples import FeatureSpec
from fsl.tagging.features import SpectrogramEncoder, compute_band_levels, compute_context_view, compute_local_view
from fsl.tagging.parallel import WorkerPool
from fsl.tagging.projection import Projection
from fsl.tagging.ridge import compute_kernel
from fsl.tagging.spectrogram import Segment, split_segments


class Detector(Protocol):
    """Scores `labels` on the frames of one feature extractor, whose input is at `sample_rate` in Hz."""

    @property
    def labels(self) -> list[str]: ...

    @property
    def shapes(self) -> list[EventShape]: ...

    @property
    def sample_rate(self) -> int: ...

    @property
    def frame_seconds(self) -> float: ...

    def score_frames(self, blocks: Iterable[NDArray[np.float32]], pool: WorkerPool) -> Iterator[NDArray[np.float32]]:
        """Map audio blocks at `sample_rate` to consecutive tracks of shape (frames, labels, 1 + steps).

        The first value is the relative score, whose threshold is 1. Any others are the level in the class's
        frequency bands at equal steps within the frame.
        """
        ...


@dataclass(frozen=True)
class KernelClassifier:
    """The fitted regressions of the classes that share `spec`."""

    spec: FeatureSpec
    labels: list[str]
    shapes: list[EventShape]
    projection: Projection
    # Shapes (rows, components), (rows, labels) and (labels, bands).
    points: Tensor
    weights: Tensor
    band_weights: Tensor

    def compute_tracks(self, points: Tensor, band_levels: Tensor) -> Tensor:
        """Map frames' points (frames, components) and levels (frames, steps, bands) to `Detector`'s tracks."""
        scores = compute_kernel(points, self.points) @ self.weights
        return torch.cat([scores[:, None], band_levels @ self.band_weights.T], dim=1).mT

    def move_to(self, device: str) -> Self:
        return replace(
            self,
            projection=self.projection.move_to(device),
            points=self.points.to(device),
            weights=self.weights.to(device),
            band_weights=self.band_weights.to(device),
        )


def project_frames(
    embeddings: Tensor, core: slice, spec: FeatureSpec, projection: Projection, context: Tensor | None = None
) -> Tensor:
    """Map a segment's embeddings (frames, dimensions) to the points of its `core`, shape (frames, components).

    `context` is their context view, which the specs of one resolution can share.
    """
    context = compute_context_view(embeddings, spec.resolution) if context is None else context
    local = compute_local_view(embeddings, spec.resolution, spec.pool_frames)
    return projection.project_views([local[core], context[core]])


class SpectrogramDetector:
    """Runs the encoder once for `classifiers`, which share a resolution."""

    def __init__(self, encoder: SpectrogramEncoder, classifiers: Sequence[KernelClassifier]) -> None:
        self._encoder, self._resolution = encoder, classifiers[0].spec.resolution
        self._classifiers = [classifier.move_to(encoder.device) for classifier in classifiers]
        self.labels = [label for classifier in classifiers for label in classifier.labels]
        self.shapes = [shape for classifier in classifiers for shape in classifier.shapes]
        self.sample_rate, self.frame_seconds = self._resolution.sample_rate, self._resolution.frame_seconds

    def score_frames(self, blocks: Iterable[NDArray[np.float32]], pool: WorkerPool) -> Iterator[NDArray[np.float32]]:
        return pool.map_ordered(self._score_segment, split_segments(blocks, self._resolution))

    def _score_segment(self, segment: Segment) -> NDArray[np.float32]:
        embeddings, image = self._encoder.embed_audio(segment.audio, self._resolution)
        levels = compute_band_levels(image, len(embeddings))[segment.core]
        context = compute_context_view(embeddings, self._resolution)
        tracks = [
            classifier.compute_tracks(
                project_frames(embeddings, segment.core, classifier.spec, classifier.projection, context), levels
            )
            for classifier in self._classifiers
        ]
        return torch.cat(tracks, dim=1).cpu().numpy()
