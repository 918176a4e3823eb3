"""The rows of a plan's tables, as `DataFrame.itertuples` yields them. Times are in seconds."""

from typing import Protocol, Self

import pandas as pd


class SoundscapeRow(Protocol):
    """A row of `soundscapes`. `RenderSettings.from_row` reads its other columns."""

    soundscape_id: int
    split: str
    seconds: float
    background_id: int
    # The start of the excerpt in the background's source.
    background_time: float
    # NaN for an unmixed recording, which has no background.
    background_lufs: float

    def _replace(self, **values: object) -> Self: ...


class EventRow(Protocol):
    """A row of `events`."""

    soundscape_id: int
    # The event's index in its soundscape.
    event: int
    # Negative for a generated distractor.
    source_id: int
    label: str
    # The start and the duration of the excerpt in the source, before stretching.
    source_time: float
    source_seconds: float
    onset: float
    semitones: float
    # The output duration divided by `source_seconds`.
    stretch: float
    # In dB, relative to `background_lufs`.
    snr: float
    # From the microphone, in a simulated room.
    distance_meters: float

    def _replace(self, **values: object) -> Self: ...


class ClipRow(Protocol):
    """A row of `clips`: a window of one soundscape."""

    clip_id: int
    soundscape_id: int
    start: float
    seconds: float


def get_impulse_response_id(event: EventRow) -> int:
    """Return a source's id, a simulated room's negative id, or 0 for no reverberation."""
    return _get_optional_integer(event, "impulse_response_id", 0)


def get_time_expansion(soundscape: SoundscapeRow) -> int:
    """Return the factor by which the soundscape is slowed down for an encoder."""
    return _get_optional_integer(soundscape, "time_expansion", 1)


def _get_optional_integer(row: object, column: str, default: int) -> int:
    """The column is absent or null in a plan that does not use it."""
    value = getattr(row, column, default)
    return default if pd.isna(value) else int(value)
