import mir_eval.util
import numpy as np
import pytest

from fsl.evaluation.event_matching import UNMATCHED, match_events


def make_events(rng, count):
    """Return events on an integer grid, where ties and touching events are common."""
    starts = rng.integers(0, 40, count)
    return np.column_stack([starts, starts + rng.integers(1, 12, count)]).astype(float)


def compute_iou_matrix(annotations, detections):
    intersection = np.minimum.outer(annotations[:, 1], detections[:, 1]) - np.maximum.outer(
        annotations[:, 0], detections[:, 0]
    )
    intersection = intersection.clip(min=0)
    return intersection / (np.diff(annotations) + np.diff(detections).T - intersection)


def count_reference_matches(annotations, detections, min_iou):
    def compute_distances(*events):
        iou = compute_iou_matrix(*events)
        return np.where(iou > 0, -iou, np.inf)

    return len(mir_eval.util.match_events(annotations, detections, -min_iou, distance=compute_distances))


@pytest.mark.parametrize("min_iou", [0, 0.3, 0.5, 1])
def test_match_count_of_every_prefix_equals_mir_eval(min_iou):
    rng = np.random.default_rng(0)
    for _ in range(100):
        annotations, detections = (make_events(rng, rng.integers(0, 25)) for _ in range(2))
        counts = np.cumsum(match_events(annotations, detections, min_iou=min_iou) != UNMATCHED)
        expected = [count_reference_matches(annotations, detections[: i + 1], min_iou) for i in range(len(detections))]
        assert counts.tolist() == expected


def test_matches_are_distinct_annotations_above_min_iou():
    rng = np.random.default_rng(1)
    for _ in range(100):
        annotations, detections = make_events(rng, 20), make_events(rng, 20)
        matches = match_events(annotations, detections, min_iou=0.3)
        matched = np.flatnonzero(matches != UNMATCHED)
        assert len(set(matches[matched])) == len(matched) > 0
        assert compute_iou_matrix(annotations, detections)[matches[matched], matched].min() >= 0.3


@pytest.mark.parametrize(
    ("annotation", "detection", "min_iou", "expected"),
    [
        ((0.1, 1.1), (0.8, 1.1), 0.3, 0),
        ((0.0, 0.1 + 0.2), (0.3, 1.0), 0, UNMATCHED),
        ((1.0, 1.0), (0.5, 2.0), 0, 0),
        ((1.0, 1.0), (0.5, 2.0), 0.3, UNMATCHED),
        ((1.0, 1.0), (1.0, 1.0), 0.3, 0),
    ],
    ids=["exact-iou", "touching", "point-any-overlap", "point-iou", "equal-points"],
)
def test_boundary_cases_follow_documented_rules(annotation, detection, min_iou, expected):
    assert match_events(np.array([annotation]), np.array([detection]), min_iou=min_iou).tolist() == [expected]


def test_augmenting_path_can_span_100_000_events():
    starts = np.arange(100_000.0)
    annotations = np.column_stack([starts, starts + 1])
    detections = np.vstack([annotations[:-1] + 0.5, annotations[:1]])
    assert match_events(annotations, detections).tolist() == [*range(1, 100_000), 0]
