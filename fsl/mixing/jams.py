"""Serializing and parsing soundscapes as JAMS documents in Scaper's namespace."""

import json
from collections.abc import Callable, Sequence
from typing import TypedDict

from fsl.mixing.render_settings import RenderSettings
from fsl.mixing.rows import EventRow, SoundscapeRow

SCAPER_VERSION = "1.6.5"
BACKGROUND_LABEL = "brownnoise"


class JamsSoundscape(TypedDict):
    """The `soundscapes` columns that a JAMS document holds, with the background's `file` instead of its id."""

    seconds: float
    file: str
    background_time: float
    background_lufs: float
    reverb: bool
    fade_in_seconds: float
    fade_out_seconds: float
    peak_normalization: bool
    quick_pitch_time: bool


class JamsEvent(TypedDict):
    """The `events` columns that a JAMS document holds, with the source's `file` instead of its id and label."""

    event: int
    file: str
    source_time: float
    source_seconds: float
    onset: float
    semitones: float
    stretch: float
    snr: float


class _EventValue(TypedDict):
    """The `value` of an observation in Scaper's namespace."""

    label: str
    source_file: str
    source_time: float
    event_time: float
    event_duration: float
    snr: float
    role: str
    pitch_shift: float | None
    time_stretch: float | None


def serialize_jams(
    soundscape: SoundscapeRow,
    events: Sequence[EventRow],
    *,
    rate: int,
    get_source_path: Callable[[int], str],
    directories: tuple[str, str],
) -> str:
    """Return the JAMS text from which `scaper.generate_from_jams` renders `soundscape` at `rate` Hz.

    The callable maps a source or background id to its path. The directories are the foreground's and the background's.
    """
    background: _EventValue = {
        "label": BACKGROUND_LABEL,
        "source_file": get_source_path(soundscape.background_id),
        "source_time": soundscape.background_time,
        "event_time": 0,
        "event_duration": soundscape.seconds,
        "snr": 0,
        "role": "background",
        "pitch_shift": None,
        "time_stretch": None,
    }
    foreground: list[_EventValue] = [
        {
            "label": event.label,
            "source_file": get_source_path(event.source_id),
            "source_time": event.source_time,
            "event_time": event.onset,
            "event_duration": event.source_seconds,
            "snr": event.snr,
            "role": "foreground",
            "pitch_shift": event.semitones or None,
            "time_stretch": None if event.stretch == 1 else event.stretch,
        }
        for event in events
    ]
    observations = [
        {
            "time": value["event_time"],
            "duration": value["event_duration"] * (value["time_stretch"] or 1),
            "value": value,
            "confidence": 1.0,
        }
        for value in (background, *foreground)
    ]
    render_settings = RenderSettings.from_row(soundscape)
    settings = {
        "duration": soundscape.seconds,
        "original_duration": soundscape.seconds,
        "fg_path": directories[0],
        "bg_path": directories[1],
        "protected_labels": [],
        "sr": rate,
        "ref_db": soundscape.background_lufs,
        "n_channels": 1,
        "fade_in_len": render_settings.fade_in_seconds,
        "fade_out_len": render_settings.fade_out_seconds,
        "n_events": len(events),
        "reverb": None,
        "fix_clipping": True,
        "peak_normalization": render_settings.peak_normalization,
        "quick_pitch_time": render_settings.quick_pitch_time,
        "scaper_version": SCAPER_VERSION,
    }
    annotation = {
        "annotation_metadata": {"annotation_tools": "Shotcaller", "data_source": "programmatic mixing"},
        "namespace": "scaper",
        "time": 0,
        "duration": soundscape.seconds,
        "data": observations,
        "sandbox": {"scaper": settings},
    }
    return json.dumps({"annotations": [annotation], "file_metadata": {"duration": soundscape.seconds}, "sandbox": {}})


def parse_jams(text: bytes | str) -> tuple[JamsSoundscape, list[JamsEvent]]:
    """Return the soundscape and the foreground events in the JAMS document `text`."""
    annotation = next(entry for entry in json.loads(text)["annotations"] if entry["namespace"] == "scaper")
    settings = annotation["sandbox"]["scaper"]
    values: list[_EventValue] = [observation["value"] for observation in annotation["data"]]
    (background,) = (value for value in values if value["role"] == "background")
    soundscape: JamsSoundscape = {
        "seconds": settings["duration"],
        "file": background["source_file"],
        "background_time": background["source_time"],
        "background_lufs": settings["ref_db"],
        "reverb": settings.get("reverb") is not None,
        # Scaper applies no fade unless its length is positive.
        "fade_in_seconds": max(0.0, float(settings["fade_in_len"])),
        "fade_out_seconds": max(0.0, float(settings["fade_out_len"])),
        # Files written by early Scaper releases lack these two.
        "peak_normalization": bool(settings.get("peak_normalization")),
        "quick_pitch_time": bool(settings.get("quick_pitch_time")),
    }
    events: list[JamsEvent] = [
        {
            "event": index,
            "file": value["source_file"],
            "source_time": value["source_time"],
            "source_seconds": value["event_duration"],
            "onset": value["event_time"],
            "semitones": value["pitch_shift"] or 0.0,
            "stretch": value["time_stretch"] or 1.0,
            "snr": value["snr"],
        }
        for index, value in enumerate(value for value in values if value["role"] == "foreground")
    ]
    return soundscape, events
