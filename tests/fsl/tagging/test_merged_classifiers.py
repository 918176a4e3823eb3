import numpy as np
import pytest
import torch

from fsl.tagging.detector import KernelClassifier
from fsl.tagging.events import MAX_TRACK_FRAMES, EventShape, collect_candidates
from fsl.tagging.examples import FeatureSpec
from fsl.tagging.merged_classifiers import MergedModels
from fsl.tagging.model import DEFAULT_THRESHOLD
from fsl.tagging.spectrogram import Resolution
from fsl.tagging.stored_embeddings import StoredRecording
from fsl.tagging.tag import list_events

SPEC = FeatureSpec(Resolution(16_000, 96), 1)
SHAPES = {"call": EventShape(0.1, 0.0, 0.12, 0.3), "weak": EventShape(0.1), "song": EventShape(0.5, 0.4)}


class TrackModels(MergedModels):
    """Takes each segment as its tracks."""

    def _compute_tracks(self, segment):
        return segment


def detect_events(tracks, low_hertz):
    classifier = KernelClassifier(SPEC, list(SHAPES), list(SHAPES.values()), None, *[torch.empty(0)] * 3)
    seconds = len(tracks) * SPEC.resolution.frame_seconds
    recording = StoredRecording("a.wav", 16_000, seconds, iter(np.array_split(tracks, len(tracks) // 256)))
    models = TrackModels([classifier], dict.fromkeys(SHAPES, low_hertz))
    return [event for events in models.detect_events(recording) for event in events]


def generate_tracks(seed, frame_count):
    rng = np.random.default_rng(seed)
    tracks = rng.uniform(0, 0.1, (frame_count, len(SHAPES), 5)).astype(np.float32)
    for frame in rng.integers(10, frame_count - 20, 40):
        tracks[frame : frame + rng.integers(1, 9), :, 0] = rng.uniform(0.3, 1, len(SHAPES)) * [2, 0.99, 1.2]
    return tracks


@pytest.mark.parametrize(("seed", "frame_count"), [(0, 1_000), (1, 1_000), (2, 2 * MAX_TRACK_FRAMES)])
def test_skipping_low_tracks_changes_no_event(seed, frame_count):
    tracks = generate_tracks(seed, frame_count)
    blocks = np.array_split(tracks, len(tracks) // 256)
    expected = list_events(collect_candidates(blocks, SPEC.resolution.frame_seconds, SHAPES), SHAPES, DEFAULT_THRESHOLD)
    assert {event.label for event in expected} == {"call", "song"}
    assert detect_events(tracks, low_hertz=1_000) == expected


def test_class_above_nyquist_frequency_is_not_detected():
    assert detect_events(generate_tracks(0, 1_000), low_hertz=9_000) == []
