"""The `[mix]` section. Each field's default is the paper's recipe, which is what a stored run without that key used."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fsl.config.section import ConfigSection, Count, NonBooleanInt, UniqueTuple

# The range of a clip's duration after time expansion, in seconds. PANN needs 0.32.
MIN_CLIP_SECONDS, MAX_CLIP_SECONDS = 0.5, 10.0
MAX_AUTO_CLIP_SECONDS = 2.0
MAX_TIME_EXPANSION = 64
# The settings that name a directory of the user's audio.
MIX_PATH_KEYS = ("backgrounds", "impulse_responses", "distractors")
# The defaults under `recipe = "field"`.
FIELD_RECIPE: dict[str, object] = {
    "clip_seconds": "auto",
    "noise": "varied",
    "max_gain_db": 10.0,
    "reverb_share": 0.5,
    "base_overlap_share": 0.25,
    "distractor_share": 0.5,
    "empty_share": 0.3,
}


def _parse_auto(value: object) -> object:
    """Reject anything but a number or `auto`, for which Pydantic would report only one member of the union."""
    if value != "auto" and (isinstance(value, bool) or not isinstance(value, int | float)):
        raise ValueError(f"should be a number or 'auto', not {value!r}")
    return value


def _parse_time_expansion(value: object) -> object:
    if _parse_auto(value) != "auto" and value not in range(1, MAX_TIME_EXPANSION + 1):
        raise ValueError(f"should be an integer from 1 to {MAX_TIME_EXPANSION}, or 'auto', not {value!r}")
    return value


class SoundscapeCounts(ConfigSection):
    base_train: Count = 12_000
    base_val: Count = 8_000
    base_test: Count = 12_000
    novel_val: Count = 4_000
    novel_test: Count = 4_000

    def get_count(self, split: str) -> int:
        """Return the number of soundscapes in `split`, such as `base-train`."""
        return int(getattr(self, split.replace("-", "_")))


class MixConfig(ConfigSection):
    # Selects the defaults of the settings in FIELD_RECIPE.
    recipe: Literal["paper", "field"] = "paper"
    renderer: Literal["fast", "scaper"] = "fast"
    rate: NonBooleanInt = Field(default=16_000, ge=8_000, le=96_000, multiple_of=10)
    # Sources are read at `rate * time_expansion` Hz, and an encoder receives them this many times slower.
    time_expansion: Annotated[int | Literal["auto"], BeforeValidator(_parse_time_expansion)] = 1
    clip_seconds: Annotated[float | Literal["auto"], BeforeValidator(_parse_auto)] = 1.0
    soundscapes: SoundscapeCounts = SoundscapeCounts()
    max_classes: NonBooleanInt = Field(default=5, ge=1, le=10)
    max_event_seconds: float = Field(default=4.0, ge=0.05, le=6.0)
    max_semitones: float = Field(default=2.0, ge=0, le=12)
    max_stretch: float = Field(default=0.2, ge=0, le=0.5)
    snr_db: UniqueTuple[Annotated[NonBooleanInt, Field(ge=-40, le=40)]] = (-5, 0, 5, 10, 15, 20)
    unmixed: bool = False
    unmixed_seconds: float = Field(default=5.0, ge=0.5, le=30)
    background_lufs: float = Field(default=-55.0, ge=-65, le=-20)
    # Each soundscape's level is offset by up to this much, in either direction.
    max_gain_db: float = Field(default=0.0, ge=0, le=20)
    # The generated background, unless `backgrounds` is set.
    noise: Literal["brownian", "varied"] = "brownian"
    backgrounds: Path | None = None
    # The share of soundscapes that are reverberant: by `impulse_responses` if set, and otherwise by simulation.
    reverb_share: float = Field(default=0.0, ge=0, le=1)
    max_distance_meters: float = Field(default=30.0, ge=1, le=100)
    impulse_responses: Path | None = None
    # The share of novel events that a base event overlaps.
    base_overlap_share: float = Field(default=0.0, ge=0, le=1)
    # The share of soundscapes with sounds of no class: from `distractors` if set, and otherwise generated.
    distractor_share: float = Field(default=0.0, ge=0, le=1)
    distractors: Path | None = None
    # The share of clips with no event of any class.
    empty_share: float = Field(default=0.0, ge=0, le=0.9)
    seed: NonBooleanInt = 0

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, raw_config: object) -> object:
        if isinstance(raw_config, dict) and raw_config.get("recipe") == "field":
            return FIELD_RECIPE | raw_config
        return raw_config

    @model_validator(mode="after")
    def _validate_dependent_settings(self) -> Self:
        for directory_key, share_key in (("impulse_responses", "reverb_share"), ("distractors", "distractor_share")):
            if getattr(self, directory_key) and not getattr(self, share_key):
                raise ValueError(f"sets {directory_key}, which is unused at {share_key}=0. Raise mix.{share_key}")
        if self.unmixed and (keys := [key for key in MIX_PATH_KEYS if getattr(self, key)]):
            raise ValueError(f"sets {keys[0]}, which is unused with unmixed=true. Remove one of them")
        if self.unmixed and self.time_expansion != 1:
            raise ValueError("sets time_expansion, which is not supported with unmixed=true. Remove one of them")
        if self.clip_seconds != "auto":
            lowest, highest = (1, MAX_TIME_EXPANSION) if self.time_expansion == "auto" else (self.time_expansion,) * 2
            if not MIN_CLIP_SECONDS / highest <= self.clip_seconds <= MAX_CLIP_SECONDS / lowest:
                raise ValueError(
                    f"has clip_seconds={self.clip_seconds:g}, which should be from {MIN_CLIP_SECONDS / highest:g} to "
                    f"{MAX_CLIP_SECONDS / lowest:g} at time_expansion={self.time_expansion}"
                )
        return self

    @property
    def max_encoder_seconds(self) -> float:
        """The duration of a clip after time expansion, or an estimate from above where it depends on the data."""
        if self.unmixed:
            return self.unmixed_seconds
        if self.clip_seconds == "auto" or self.time_expansion == "auto":
            return MAX_AUTO_CLIP_SECONDS
        return self.clip_seconds * self.time_expansion


DRAWN_MIX_SETTINGS = (
    "recipe",
    "max_classes",
    "max_event_seconds",
    "max_semitones",
    "max_stretch",
    "snr_db",
    "background_lufs",
    "max_distance_meters",
    "time_expansion",
    *FIELD_RECIPE,
    *MIX_PATH_KEYS,
)
