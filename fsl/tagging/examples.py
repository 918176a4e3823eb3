"""Examples of a class: their stored audio and features, and the resolution that they need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fsl.tagging.spectrogram import Resolution

SURVEY_HOP_LENGTH = 192
RECORDING_ID_LENGTH = 16
BASE_HOP_SECONDS = 0.006
BASE_SAMPLE_RATE = 48_000
# Hops and sample rates are the base values times a power of this, so that most classes share one encoder pass.
SCALE_STEP = 4
MIN_EVENT_HOPS = 4
MAX_HOP_STEPS = 2
MIN_HOP_LENGTH = 128
SAMPLE_RATE_HEADROOM = 2.4
POOL_WIDTHS = (1, 3, 5, 9)
POOLED_FRACTION = 0.5
MAX_POOL_SECONDS = 0.8
# The duration from which a class is sustained. Examples that were located automatically need less precise times.
SUSTAINED_SECONDS, UNANNOTATED_SUSTAINED_SECONDS = 0.75, 0.3
VERY_LONG_SECONDS = 12.0


@dataclass(frozen=True, order=True)
class FeatureSpec:
    """How a class is embedded: at `resolution`, averaging over `pool_frames` frames."""

    resolution: Resolution
    pool_frames: int


@dataclass(frozen=True)
class ExampleFeatures:
    """Pooled embeddings from an example's recording, in half precision."""

    # Shape (variants, rows, views, dimensions). Variant 0 is the recording itself, and the others are augmentations.
    event: Tensor
    # Shape (rows, views, dimensions): unannotated audio near the example, which is probably not the class.
    context: Tensor
    # Shape (bands,): the event's mean level in decibels above the noise floor.
    band_levels: Tensor


@dataclass(eq=False)
class Example:
    """An interval of a recording, with the audio of that interval alone."""

    # The start of the file's SHA-256.
    recording_id: str
    # The file's name, without its directory.
    file_name: str
    start: float
    end: float
    sample_rate: int
    audio: NDArray[np.float16]
    # The recording's noise floor at `get_survey_resolution(sample_rate)`, shape (bands,), for the scaled `audio`.
    noise_floor: NDArray[np.float32]
    low_hertz: float
    high_hertz: float
    # False if the interval was located automatically in a file with no annotations.
    is_annotated: bool
    is_negative: bool
    # At its class's feature spec.
    features: ExampleFeatures | None = field(default=None, repr=False)

    @property
    def id(self) -> str:
        return f"{self.recording_id[:8]}@{self.start:.4f}-{self.end:.4f}"

    @property
    def seconds(self) -> float:
        return self.end - self.start


def get_survey_resolution(sample_rate: int) -> Resolution:
    """Return the resolution at which a recording is inspected before its class's own resolution is known."""
    return Resolution(sample_rate, SURVEY_HOP_LENGTH)


def are_annotated(examples: Sequence[Example]) -> bool:
    """Return whether at least half of `examples` are annotations, as opposed to whole files."""
    return 2 * sum(example.is_annotated for example in examples) >= len(examples)


def derive_feature_spec(examples: Sequence[Example]) -> FeatureSpec:
    """Choose the time scale and the frequency range from the examples' median duration and band."""
    seconds = float(np.median([example.seconds for example in examples]))
    high_hertz = float(np.median([example.high_hertz for example in examples]))
    native_rate = min(example.sample_rate for example in examples)
    sustained_seconds = SUSTAINED_SECONDS if are_annotated(examples) else UNANNOTATED_SUSTAINED_SECONDS
    steps = min(0, math.floor(math.log(seconds / (MIN_EVENT_HOPS * BASE_HOP_SECONDS), SCALE_STEP)))
    steps += (seconds >= sustained_seconds) + (seconds >= VERY_LONG_SECONDS)
    period_steps = math.ceil(math.log(1 / (high_hertz * BASE_HOP_SECONDS), SCALE_STEP))
    steps = min(max(steps, period_steps), MAX_HOP_STEPS)
    hop_seconds = BASE_HOP_SECONDS * SCALE_STEP**steps
    needed_rate = max(SAMPLE_RATE_HEADROOM * high_hertz, MIN_HOP_LENGTH / hop_seconds)
    sample_rate = round(
        BASE_SAMPLE_RATE * SCALE_STEP ** math.ceil(math.log(needed_rate / BASE_SAMPLE_RATE, SCALE_STEP))
    )
    sample_rate = native_rate if 2 * sample_rate > native_rate else sample_rate
    # A multiple of 8 can be divided into shorter transforms.
    resolution = Resolution(sample_rate, 8 * max(1, round(hop_seconds * sample_rate / 8)), is_sustained=steps > 0)
    frame_count = (
        min(POOLED_FRACTION * seconds, max(MAX_POOL_SECONDS, 3 * resolution.frame_seconds)) / resolution.frame_seconds
    )
    return FeatureSpec(resolution, min(POOL_WIDTHS, key=lambda width: abs(math.log(width / frame_count))))
