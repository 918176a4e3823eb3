"""Synthetic calls in noise, with their annotations."""

import numpy as np

from fsl.files.annotation_record import Annotation
from fsl.tagging.synthetic import generate_colored_noise
from tests.helpers import write_audio

SAMPLE_RATE = 16_000
# The start and end frequency of each class, as fractions of the sample rate.
SWEEPS = {"rise": (0.12, 0.22), "=fall": (0.35, 0.27), "untaught": (0.05, 0.05)}


def generate_call(label, sample_count, rng, frequency_scale=1.0):
    frequencies = np.linspace(*SWEEPS[label], sample_count) * frequency_scale * rng.uniform(0.98, 1.02)
    return rng.uniform(0.05, 0.1) * np.sin(2 * np.pi * np.cumsum(frequencies)) * np.hanning(sample_count) ** 0.25


def generate_scene(onsets, seed, seconds=12.0, call_seconds=0.12, sample_rate=SAMPLE_RATE, frequency_scale=1.0):
    rng = np.random.default_rng(seed)
    audio = 0.004 * generate_colored_noise(rng, round(seconds * sample_rate), 1)
    for onset, label in onsets:
        call = generate_call(label, round(call_seconds * sample_rate), rng, frequency_scale)
        audio[round(onset * sample_rate) :][: len(call)] += call
    return audio.astype(np.float32)


def write_scene(path, onsets, seed, call_seconds=0.12, sample_rate=SAMPLE_RATE, **options):
    """Write the scene, and return its annotations."""
    audio = generate_scene(onsets, seed, call_seconds=call_seconds, sample_rate=sample_rate, **options)
    write_audio(path, audio, sample_rate, subtype="FLOAT")
    return [Annotation(path, onset, onset + call_seconds, label) for onset, label in onsets]


def assert_events_match(events, onsets, call_seconds=0.12):
    """Each event must overlap its call with an intersection over union of at least 0.3."""
    assert [event.label for event in events] == [label for _, label in onsets]
    for event, (onset, _) in zip(events, onsets, strict=True):
        intersection = min(event.end, onset + call_seconds) - max(event.start, onset)
        assert intersection / (max(event.end, onset + call_seconds) - min(event.start, onset)) >= 0.3
