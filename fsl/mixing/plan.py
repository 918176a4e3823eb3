"""Drawing soundscapes as in section 2 of "Who calls the shots?" (Wang et al., 2021)."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fsl.config.mix import MixConfig
from fsl.core.seeding import draw_uniform
from fsl.core.splits import SPLITS
from fsl.mixing.noise import GENERATED_NOISE_ID, NOISE_SECONDS
from fsl.mixing.render_settings import RenderSettings
from fsl.store import schemas

SOUNDSCAPE_SECONDS = 10.0
# The longest excerpt, as a share of its soundscape. It still fits after the largest stretch.
MAX_EVENT_SHARE = 0.6
IDS_PER_SPLIT = 100_000_000
CLIP_IDS_PER_SOUNDSCAPE = 100


@dataclass(frozen=True)
class Plan:
    """Soundscapes, their events and the clips cut from them, each sorted by soundscape id."""

    soundscapes: pd.DataFrame
    events: pd.DataFrame
    clips: pd.DataFrame

    @classmethod
    def from_directory(cls, *directories: Path, filters: schemas.Filters | None = None) -> Self:
        """Read and concatenate the plans in `directories`, keeping the rows that match `filters`."""
        tables = (schemas.SOUNDSCAPES, schemas.EVENTS, schemas.CLIPS)
        return cls(*(table.read_rows(*directories, filters=filters) for table in tables))

    def write_tables(self, directory: Path) -> None:
        """Write the three tables to `directory`."""
        schemas.SOUNDSCAPES.write_rows(self.soundscapes, directory)
        schemas.EVENTS.write_rows(self.events, directory)
        schemas.CLIPS.write_rows(self.clips, directory)

    def select_soundscapes(self, soundscape_ids: ArrayLike) -> Self:
        """Return the part of the plan that belongs to `soundscape_ids`."""
        tables = (self.soundscapes, self.events, self.clips)
        return type(self)(*(table[table.soundscape_id.isin(soundscape_ids)] for table in tables))

    def select_clips(self, clip_ids: ArrayLike) -> Self:
        """Return a plan with only `clip_ids`, and their soundscapes and events."""
        clips = self.clips[self.clips.clip_id.isin(clip_ids)]
        return replace(self, clips=clips).select_soundscapes(clips.soundscape_id)


def get_first_soundscape_id(split: str) -> int:
    """Return the start of the range of IDS_PER_SPLIT soundscape ids that `split` uses."""
    return (SPLITS.index(split) + 1) * IDS_PER_SPLIT


def build_split_filters(column: str, first_split: str, last_split: str | None = None) -> schemas.Filters:
    """Return filters on `column` (`soundscape_id` or `clip_id`) for `first_split` through `last_split`, if set."""
    scale = CLIP_IDS_PER_SOUNDSCAPE if column == "clip_id" else 1
    end_id = get_first_soundscape_id(last_split or first_split) + IDS_PER_SPLIT
    return [(column, ">=", get_first_soundscape_id(first_split) * scale), (column, "<", end_id * scale)]


def get_soundscape_seconds(clip_seconds: float) -> float:
    """Return the duration of a soundscape: 10 s for the paper's 1 s clips, and 5 to 10 clips for any other."""
    return max(min(SOUNDSCAPE_SECONDS, 10 * clip_seconds), 5 * clip_seconds)


def draw_soundscapes(
    catalog: pd.DataFrame, split: str, mix: MixConfig, clip_seconds: float = 1.0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the soundscapes and events of one split, drawn from that split's rows of the catalog."""
    ids = get_first_soundscape_id(split) + np.arange(mix.soundscapes.get_count(split))
    events = draw_events(catalog, *_draw_classes(ids, catalog.label.nunique(), mix), mix, clip_seconds)
    seconds = get_soundscape_seconds(clip_seconds)
    # Few distinct offsets, so that a renderer measures the loudness of each noise excerpt once.
    noise_time = _round_down_to_grid(draw_uniform(mix.seed, "noise", ids) * (NOISE_SECONDS - seconds), 2)
    soundscapes = pd.DataFrame(
        {
            "soundscape_id": ids,
            "split": split,
            "seconds": seconds,
            "background_id": GENERATED_NOISE_ID,
            "background_time": noise_time,
            "background_lufs": mix.background_lufs,
            **asdict(RenderSettings()),
        }
    )
    return soundscapes, events


def draw_events(
    catalog: pd.DataFrame,
    soundscape_id: NDArray[np.int64],
    event: NDArray[np.int64],
    classes: NDArray[np.int64],
    mix: MixConfig,
    clip_seconds: float,
) -> pd.DataFrame:
    """Return an `events` row for each `soundscape_id` and `event` index. `classes` index the sorted labels."""
    sources = catalog.sort_values(["label", "source_id"], ignore_index=True)
    _, class_starts, class_sizes = np.unique(sources.label, return_index=True, return_counts=True)

    def draw_per_event(purpose: str) -> NDArray[np.float64]:
        return draw_uniform(mix.seed, purpose, soundscape_id, event)

    rows = class_starts[classes] + (draw_per_event("source") * class_sizes[classes]).astype(int)
    span_start, span_seconds = _select_spans(sources, rows, draw_per_event("span"))
    soundscape_seconds = get_soundscape_seconds(clip_seconds)
    source_seconds = np.minimum(span_seconds, min(mix.max_event_seconds, MAX_EVENT_SHARE * soundscape_seconds))
    stretch = 1 + mix.max_stretch * (2 * draw_per_event("stretch") - 1)
    return pd.DataFrame(
        {
            "soundscape_id": soundscape_id,
            "event": event,
            "source_id": sources.source_id.to_numpy()[rows],
            "label": sources.label.array.take(rows),
            "source_time": _round_down_to_grid(
                span_start + draw_per_event("excerpt") * (span_seconds - source_seconds), mix.rate
            ),
            "source_seconds": source_seconds,
            "onset": draw_per_event("onset") * (soundscape_seconds - source_seconds * stretch),
            "semitones": mix.max_semitones * (2 * draw_per_event("pitch") - 1),
            "stretch": stretch,
            "snr": np.array(mix.snr_db, dtype=float)[(draw_per_event("snr") * len(mix.snr_db)).astype(int)],
        }
    )


def _draw_classes(
    ids: NDArray[np.int64], class_count: int, mix: MixConfig
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Draw c classes for each soundscape, without replacement, with c's probability proportional to 1/c."""
    max_count = min(mix.max_classes, class_count)
    cumulative_weights = np.cumsum(1 / np.arange(1, max_count + 1))
    counts = 1 + np.searchsorted(
        cumulative_weights, draw_uniform(mix.seed, "count", ids) * cumulative_weights[-1], side="right"
    )
    class_indices = np.empty((len(ids), max_count), dtype=int)
    for slot in range(max_count):
        class_index = (draw_uniform(mix.seed, "class", ids, slot) * (class_count - slot)).astype(int)
        for previous_index in np.sort(class_indices[:, :slot], axis=1).T:
            class_index += class_index >= previous_index
        class_indices[:, slot] = class_index
    row, event = np.nonzero(np.arange(max_count) < counts[:, None])
    return ids[row], event, class_indices[row, event]


def _select_spans(
    sources: pd.DataFrame, rows: NDArray[np.int64], uniform_values: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Select one active span of each source in `rows`, and return the starts and durations in seconds."""
    counts = sources.span_starts.map(len).to_numpy()
    starts, ends = np.concatenate(sources.span_starts), np.concatenate(sources.span_ends)
    span = (np.cumsum(counts) - counts)[rows] + (uniform_values * counts[rows]).astype(int)
    return starts[span], ends[span] - starts[span]


def _round_down_to_grid(seconds: NDArray[np.float64], steps_per_second: int) -> NDArray[np.float64]:
    return np.asarray(np.floor(seconds * steps_per_second + 1e-6) / steps_per_second)
