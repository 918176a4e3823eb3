"""Scoring indexes repeatedly. Most of a classifier's points are landmarks, whose kernel no refit changes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl.tagging.detector import KernelClassifier
from fsl.tagging.events import collect_candidates
from fsl.tagging.frame_index import SCORED_BLOCK_FRAMES, FrameIndex
from fsl.tagging.ridge import compute_kernel


class KernelCache:
    """Keeps the kernel of `landmarks`, shape (rows, components), with those of `indexes` that fit in `max_bytes`."""

    def __init__(self, indexes: Mapping[str, FrameIndex], landmarks: Tensor, max_bytes: int) -> None:
        self._indexes = indexes
        self._landmark_rows = {row.tobytes(): index for index, row in enumerate(landmarks.numpy())}
        self._landmark_count = len(landmarks)
        # By recording id, a tensor of shape (frames, landmarks) for each block of frames.
        self._kernels: dict[str, list[Tensor]] = {}
        for recording_id, index in indexes.items():
            if (byte_count := len(index.points) * len(landmarks) * landmarks.element_size()) <= max_bytes:
                max_bytes -= byte_count
                blocks = index.points.split(SCORED_BLOCK_FRAMES)
                self._kernels[recording_id] = [compute_kernel(points.float(), landmarks) for points in blocks]

    def find_candidates(self, classifier: KernelClassifier) -> dict[str, dict[str, NDArray[np.float64]]]:
        """Return `FrameIndex.find_candidates(classifier)` for each recording id."""
        rows = torch.tensor([self._landmark_rows.get(point.tobytes(), -1) for point in classifier.points.numpy()])
        is_landmark = rows >= 0
        landmark_weights = torch.zeros(self._landmark_count, len(classifier.labels))
        landmark_weights.index_add_(0, rows[is_landmark], classifier.weights[is_landmark])
        remainder = replace(
            classifier, points=classifier.points[~is_landmark], weights=classifier.weights[~is_landmark]
        )
        shapes = dict(zip(classifier.labels, classifier.shapes, strict=True))

        def compute_tracks(index: FrameIndex, kernels: list[Tensor]) -> Iterator[NDArray[np.float32]]:
            blocks = (values.split(SCORED_BLOCK_FRAMES) for values in (index.points, index.band_levels))
            for points, levels, kernel in zip(*blocks, kernels, strict=True):
                tracks = remainder.compute_tracks(points.float(), levels.float())
                tracks[..., 0] += kernel @ landmark_weights
                yield tracks.numpy()

        def search_index(index: FrameIndex, kernels: list[Tensor] | None) -> dict[str, NDArray[np.float64]]:
            if kernels is None:
                return index.find_candidates(classifier)
            frame_seconds = classifier.spec.resolution.frame_seconds
            candidates = collect_candidates(compute_tracks(index, kernels), frame_seconds, shapes)
            return {label: rows.clip(0, [index.seconds, index.seconds, np.inf]) for label, rows in candidates.items()}

        return {key: search_index(index, self._kernels.get(key)) for key, index in self._indexes.items()}
