"""Maximum one-to-one matching of detections with annotations, by intersection over union (IoU) in time.

Events are arrays of shape (n, 2): start and end in seconds, with start <= end.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

UNMATCHED = -1
# Absorbs rounding, so that an IoU of exactly `min_iou` matches, and events that only touch don't overlap.
TOLERANCE = 1e-9


def match_events(
    annotations: NDArray[np.float64], detections: NDArray[np.float64], *, min_iou: float = 0.3
) -> NDArray[np.intp]:
    """Return, for each detection, the index of its annotation or UNMATCHED.

    A pair can match if it overlaps and its IoU is at least `min_iou`, so `min_iou=0` means any overlap. An event
    of zero length overlaps the events that contain it, with an IoU of 0, or of 1 with an equal event.

    Earlier detections have priority: for every k, the first k detections have as many matches as they could have
    alone. One call with detections in order of decreasing score therefore gives the count at every threshold.
    The time is near linear in the number of events and overlapping pairs.
    """
    detection_indices, annotation_indices = _find_matchable_pairs(annotations, detections, min_iou)
    order = np.lexsort((annotation_indices, detection_indices))
    offsets = np.searchsorted(detection_indices[order], np.arange(len(detections) + 1)).tolist()
    targets = annotation_indices[order].tolist()
    matching = _IncrementalMatching([targets[start:end] for start, end in pairwise(offsets)], len(annotations))
    for detection in range(len(detections)):
        matching.add_detection(detection)
    return np.array(matching.annotation_by_detection, np.intp)


class _IncrementalMatching:
    """A bipartite matching that stays maximum, by one augmenting-path search for each added detection."""

    def __init__(self, candidates: list[list[int]], annotation_count: int) -> None:
        self.candidates = candidates
        self.annotation_by_detection = [UNMATCHED] * len(candidates)
        self.detection_by_annotation = [UNMATCHED] * annotation_count
        # Nodes that a failed search visited are on no later augmenting path, so failures take linear time in total.
        self.exhausted_annotations: set[int] = set()

    def add_detection(self, detection: int) -> None:
        """Match `detection` if a breadth-first search reaches an unmatched annotation."""
        parents: dict[int, int] = {}
        queue = [detection]
        for current in queue:
            for annotation in self.candidates[current]:
                if annotation in parents or annotation in self.exhausted_annotations:
                    continue
                parents[annotation] = current
                if self.detection_by_annotation[annotation] == UNMATCHED:
                    self._augment_path(annotation, parents)
                    return
                queue.append(self.detection_by_annotation[annotation])
        self.exhausted_annotations.update(parents)

    def _augment_path(self, annotation: int, parents: dict[int, int]) -> None:
        while annotation != UNMATCHED:
            detection = parents[annotation]
            self.detection_by_annotation[annotation] = detection
            self.annotation_by_detection[detection], annotation = annotation, self.annotation_by_detection[detection]


def _find_matchable_pairs(
    annotations: NDArray[np.float64], detections: NDArray[np.float64], min_iou: float
) -> NDArray[np.intp]:
    """Return shape (2, pairs): the detection and annotation indices of each pair that can match."""
    # Of two overlapping events, one starts inside the other.
    pairs = np.hstack(
        [
            _find_contained_starts(detections, annotations[:, 0], include_equal_start=True),
            _find_contained_starts(annotations, detections[:, 0], include_equal_start=False)[::-1],
        ]
    )
    starts, ends = np.stack([detections[pairs[0]], annotations[pairs[1]]]).transpose(2, 0, 1)
    intersection, union = ends.min(axis=0) - starts.max(axis=0), ends.max(axis=0) - starts.min(axis=0)
    iou = np.divide(intersection, union, out=np.ones(len(union)), where=union > 0)
    overlaps = (intersection > TOLERANCE) | (starts == ends).any(axis=0)
    return pairs[:, overlaps & (iou >= min_iou - TOLERANCE)]


def _find_contained_starts(
    events: NDArray[np.float64], starts: NDArray[np.float64], *, include_equal_start: bool
) -> NDArray[np.intp]:
    """Return shape (2, pairs): indices into `events` and `starts`, where the start lies in the event."""
    order = np.argsort(starts)
    first = np.searchsorted(starts[order], events[:, 0], side="left" if include_equal_start else "right")
    counts = np.searchsorted(starts[order], events[:, 1], side="right") - first
    sorted_indices = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return np.stack([np.repeat(np.arange(len(events)), counts), order[sorted_indices]])
