"""Properties of segmenting audio, and of converting scores to events."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fsl.tagging.events import EventShape, find_events, split_tracks
from fsl.tagging.spectrogram import Resolution, split_segments


@given(st.lists(st.integers(1, 5_000), min_size=1, max_size=8))
def test_segment_cores_tile_recording(block_lengths):
    resolution, audio = Resolution(100, 1), np.arange(sum(block_lengths), dtype=np.float32)
    segments = list(split_segments(np.split(audio, np.cumsum(block_lengths)[:-1]), resolution))
    cores = [segment.audio[:: resolution.frame_length][segment.core] for segment in segments]
    np.testing.assert_array_equal(np.concatenate(cores), audio[:: resolution.frame_length])
    assert [segment.audio[0] for segment in segments] == [
        segment.first_frame * resolution.frame_length for segment in segments
    ]


@given(st.integers(0, 2**32), st.sampled_from([EventShape(0.1, 0, 0.1, 0.3), EventShape(0.2, max_pause=0.5)]))
def test_events_of_one_class_do_not_overlap(seed, shape):
    tracks = np.random.default_rng(seed).uniform(0, [2, 20, 20, 20, 20], (200, 5)).astype(np.float32)
    events = find_events(tracks, 0.05, shape)
    assert len(events)
    assert (np.diff(events[:, :2].ravel()) >= -1e-9).all()


def test_long_track_is_split_outside_events(monkeypatch):
    monkeypatch.setattr("fsl.tagging.events.MAX_TRACK_FRAMES", 400)
    tracks = (np.arange(3_000) % 150 < 80).astype(np.float32)[:, None, None]
    parts = list(split_tracks(np.split(tracks, 30)))
    assert len(parts) > 5
    assert sum(len(find_events(part[:, 0], 1.0, EventShape())) for _, part in parts) == 20
