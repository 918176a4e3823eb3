"""Tagging with many one-class models at once. The models don't compete, so each detects what it would alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from fsl.tagging.detector import KernelClassifier, project_frames
from fsl.tagging.events import collect_candidates, convert_to_score, split_tracks
from fsl.tagging.fitting import merge_regressions
from fsl.tagging.model import DEFAULT_THRESHOLD
from fsl.tagging.stored_embeddings import StoredRecording, StoredSegment
from fsl.tagging.tag import Event, list_events

# `list_events` rounds a score before it applies the threshold.
ROUNDING_MARGIN = 1e-3


def merge_classifiers(classifiers: Sequence[KernelClassifier]) -> KernelClassifier:
    """Join one-class classifiers with the same spec and background, whose projections are therefore equal."""
    points, weights = merge_regressions(
        [classifier.points for classifier in classifiers], [classifier.weights[:, 0] for classifier in classifiers]
    )
    return replace(
        classifiers[0],
        labels=[classifier.labels[0] for classifier in classifiers],
        shapes=[classifier.shapes[0] for classifier in classifiers],
        points=points,
        weights=weights,
        band_weights=torch.cat([classifier.band_weights for classifier in classifiers]),
    )


@dataclass(frozen=True)
class MergedModels:
    """One-class models with the same spec and background. A label identifies a model, so labels are distinct.

    Attributes:
        classifiers: Results of `merge_classifiers`. Each is one matrix product, so its models should share points.
        low_hertz: The lower limit of each label's frequency band.
    """

    classifiers: list[KernelClassifier]
    low_hertz: Mapping[str, float]

    @classmethod
    def from_parts(cls, parts: Sequence[MergedModels], device: str) -> Self:
        """Concatenate `parts`, and move their classifiers to `device`."""
        return cls(
            [classifier.move_to(device) for part in parts for classifier in part.classifiers],
            {label: hertz for part in parts for label, hertz in part.low_hertz.items()},
        )

    def detect_events(self, recording: StoredRecording) -> Iterator[list[Event]]:
        """Yield the events that `tag` finds with each model by default, for a bounded part of `recording` at a time."""
        shapes = [
            pair for classifier in self.classifiers for pair in zip(classifier.labels, classifier.shapes, strict=True)
        ]
        is_in_band = np.array([self.low_hertz[label] for label, _ in shapes]) < recording.sample_rate / 2
        frame_seconds = self.classifiers[0].spec.resolution.frame_seconds
        for first_frame, tracks in split_tracks(map(self._compute_tracks, recording.segments)):
            # No event scores above the peak of its track, and most tracks stay below the threshold.
            peak_scores = convert_to_score(tracks[..., 0].max(axis=0).clip(min=0).astype(np.float64))
            is_selected = is_in_band & (peak_scores >= DEFAULT_THRESHOLD - ROUNDING_MARGIN)
            if not is_selected.any():
                continue
            candidates = collect_candidates(
                [tracks[:, is_selected]], frame_seconds, dict(compress(shapes, is_selected))
            )
            for rows in candidates.values():
                rows[:, :2] = (rows[:, :2] + first_frame * frame_seconds).clip(0, recording.seconds)
            yield list_events(candidates, candidates, DEFAULT_THRESHOLD)

    def _compute_tracks(self, segment: StoredSegment) -> NDArray[np.float32]:
        first = self.classifiers[0]
        embeddings, band_levels = (values.to(first.points) for values in (segment.embeddings, segment.band_levels))
        points = project_frames(embeddings, segment.core, first.spec, first.projection)
        tracks = [classifier.compute_tracks(points, band_levels) for classifier in self.classifiers]
        return torch.cat(tracks, dim=1).cpu().numpy()
