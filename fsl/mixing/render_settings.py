"""Scaper's per-soundscape synthesis settings."""

from dataclasses import dataclass, fields
from typing import Self

import pandas as pd

from fsl.mixing.rows import SoundscapeRow

FADE_SECONDS = 0.01


@dataclass(frozen=True)
class RenderSettings:
    """Each field is a column of the `soundscapes` table. The defaults are Scaper's."""

    fade_in_seconds: float = FADE_SECONDS
    fade_out_seconds: float = FADE_SECONDS
    # Scale the mixture's peak to 1, even if it does not clip.
    peak_normalization: bool = False
    # Use SoX's coarse search for pitch shift and time stretch.
    quick_pitch_time: bool = False

    @classmethod
    def from_row(cls, soundscape: SoundscapeRow) -> Self:
        """Read a row of `soundscapes`. Null columns, as in runs of 0.2.0, take their defaults."""
        values = {
            field.name: getattr(soundscape, field.name) for field in fields(cls) if hasattr(soundscape, field.name)
        }
        return cls(**{name: value for name, value in values.items() if pd.notna(value)})
