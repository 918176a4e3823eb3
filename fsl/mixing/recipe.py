"""Drawing a split's plan under any `[mix]` settings. Their defaults give the paper's plan."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.config.mix import MixConfig
from fsl.core.seeding import draw_uniform
from fsl.mixing.clips import add_polyphony, build_centered_windows, label_windows
from fsl.mixing.distractors import DISTRACTOR_LABEL
from fsl.mixing.noise import VARIED_NOISE_ID
from fsl.mixing.plan import CLIP_IDS_PER_SOUNDSCAPE, Plan, draw_events, draw_soundscapes, get_soundscape_seconds
from fsl.mixing.rooms import DISTANCE_COUNT, ROOM_COUNT
from fsl.sources.auxiliary import DISTRACTOR, IMPULSE_RESPONSE
from fsl.sources.listing import BACKGROUND

# The first `event` index of each kind of addition, and the first clip index of the empty clips.
FIRST_BASE_EVENT, FIRST_DISTRACTOR_EVENT, FIRST_EMPTY_CLIP = 10, 20, 30
MAX_DISTRACTORS = 3
CANDIDATES_PER_EMPTY_CLIP = 8
# The range of a generated distractor's duration, as multiples of the clip duration.
DISTRACTOR_DURATION_RANGE = (0.1, 2.0)
# The split whose sources overlap each novel split's events. Base splits never contain novel audio.
OVERLAPPING_BASE_SPLITS = {"novel-val": "base-val", "novel-test": "base-test"}


def list_source_splits(split: str, mix: MixConfig) -> list[str]:
    """Return the values of the catalog's `split` column whose rows `draw_plan` reads for `split`."""
    base_splits = (
        [OVERLAPPING_BASE_SPLITS[split]] if mix.base_overlap_share and split in OVERLAPPING_BASE_SPLITS else []
    )
    return [split, *base_splits, BACKGROUND, IMPULSE_RESPONSE, DISTRACTOR]


def draw_plan(catalog: pd.DataFrame, split: str, mix: MixConfig, clip_seconds: float) -> tuple[Plan, pd.DataFrame]:
    """Return the plan and the contents of `split`, drawn from `catalog`, with clips of `clip_seconds`."""
    draw = _Draw(catalog, split, mix, clip_seconds)
    soundscapes, events = draw_soundscapes(draw.select_sources(split), split, mix, clip_seconds)
    soundscapes, use_by_soundscape = draw.assign_backgrounds(soundscapes)
    class_events = _concatenate_events(events, draw.draw_base_events(events))
    events = _concatenate_events(class_events, draw.draw_distractors(soundscapes.soundscape_id.to_numpy()))
    windows = build_centered_windows(events, split, clip_seconds)
    contents = label_windows(windows, class_events, catalog)
    if mix.empty_share:
        labelled_windows = windows[windows.clip_id.isin(contents.clip_id[contents.labelled])]
        windows = pd.concat([windows, draw.draw_empty_windows(windows, labelled_windows, class_events)])
        windows = windows.sort_values("clip_id", ignore_index=True)
    # Two base events of one class can overlap a clip, which has the label once.
    contents["labelled"] &= ~contents.duplicated(["clip_id", "label", "labelled"])
    windows = windows.assign(use=windows.soundscape_id.map(use_by_soundscape))
    if mix.time_expansion != 1:
        soundscapes = soundscapes.assign(time_expansion=mix.time_expansion)
    return Plan(soundscapes, draw.assign_rooms(events), add_polyphony(windows, contents)), contents


@dataclass(frozen=True)
class _Draw:
    """The arguments that the steps of `draw_plan` share. No draw but an event's source depends on a class."""

    catalog: pd.DataFrame
    split: str
    mix: MixConfig
    clip_seconds: float

    def select_sources(self, split: str) -> pd.DataFrame:
        return self.catalog[self.catalog.split == split].sort_values(["label", "source_id"], ignore_index=True)

    def draw_indices(self, count: int, purpose: str, *ids: NDArray[np.int64]) -> NDArray[np.int64]:
        return (draw_uniform(self.mix.seed, purpose, *ids) * count).astype(np.int64)

    def assign_backgrounds(self, soundscapes: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series[str]]:
        """Return `soundscapes` with their backgrounds and levels, and the `use` of each one's clips, by its id."""
        ids, mix = soundscapes.soundscape_id.to_numpy(), self.mix
        gain_db = mix.max_gain_db * (2 * draw_uniform(mix.seed, "gain", ids) - 1)
        soundscapes = soundscapes.assign(background_lufs=soundscapes.background_lufs + gain_db)
        if (backgrounds := self.select_sources(BACKGROUND)).empty:
            if mix.noise == "varied":
                soundscapes = soundscapes.assign(background_id=VARIED_NOISE_ID, background_time=0.0)
            return soundscapes, pd.Series("both", ids)
        if self.split.startswith("novel"):
            parts = uses = np.where(ids % 2, "support", "query")
        else:
            parts, uses = np.full(len(ids), "train" if self.split == "base-train" else "query"), np.array("both")
        rows = np.empty(len(ids), dtype=np.int64)
        for part in np.unique(parts):
            candidates = np.flatnonzero(backgrounds.part == part)
            rows[parts == part] = candidates[self.draw_indices(len(candidates), "background", ids[parts == part])]
        slack_seconds = (backgrounds.frames / backgrounds.sample_rate).to_numpy()[rows] - soundscapes.seconds
        start = np.floor(draw_uniform(mix.seed, "noise", ids) * slack_seconds.clip(lower=0) * 10) / 10
        soundscapes = soundscapes.assign(background_id=backgrounds.source_id.to_numpy()[rows], background_time=start)
        return soundscapes, pd.Series(np.broadcast_to(uses, len(ids)), ids)

    def draw_base_events(self, events: pd.DataFrame) -> pd.DataFrame | None:
        """Return a base event for a share of the novel `events`, each with its centre inside the novel one."""
        if not self.mix.base_overlap_share or self.split not in OVERLAPPING_BASE_SPLITS:
            return None
        keys = draw_uniform(self.mix.seed, "base overlap", events.soundscape_id, events.event)
        novel = events[keys < self.mix.base_overlap_share].reset_index(drop=True)
        ids, indices = novel.soundscape_id.to_numpy(), FIRST_BASE_EVENT + novel.event.to_numpy()
        sources = self.select_sources(OVERLAPPING_BASE_SPLITS[self.split])
        classes = self.draw_indices(sources.label.nunique(), "base class", ids, indices)
        base = draw_events(sources, ids, indices, classes, self.mix, self.clip_seconds)
        center = novel.onset + novel.source_seconds * novel.stretch * draw_uniform(
            self.mix.seed, "offset", ids, indices
        )
        seconds = base.source_seconds * base.stretch
        return base.assign(onset=(center - seconds / 2).clip(0, get_soundscape_seconds(self.clip_seconds) - seconds))

    def draw_distractors(self, soundscape_ids: NDArray[np.int64]) -> pd.DataFrame | None:
        """Return 1 to MAX_DISTRACTORS events of no class for a share of the soundscapes."""
        if not self.mix.distractor_share:
            return None
        ids = soundscape_ids[draw_uniform(self.mix.seed, "has distractor", soundscape_ids) < self.mix.distractor_share]
        rows, slots = np.nonzero(
            np.arange(MAX_DISTRACTORS) <= self.draw_indices(MAX_DISTRACTORS, "distractors", ids)[:, None]
        )
        ids, indices = ids[rows], FIRST_DISTRACTOR_EVENT + slots
        sources = self.select_sources(DISTRACTOR)
        if len(sources):
            # Training and evaluation use different files, so that a sound is unknown to the model.
            sources = sources.iloc[int(self.split == "base-train" and len(sources) > 1) :: 2]
            events = draw_events(sources, ids, indices, np.zeros_like(ids), self.mix, self.clip_seconds)
            return events.assign(label=DISTRACTOR_LABEL)
        # A placeholder source gives the draws of the pitch, stretch and SNR.
        placeholder = pd.DataFrame(
            {"label": [DISTRACTOR_LABEL], "source_id": 0, "span_starts": [[0]], "span_ends": [[0]]}
        )
        events = draw_events(placeholder, ids, indices, np.zeros_like(ids), self.mix, self.clip_seconds)
        shortest, longest = DISTRACTOR_DURATION_RANGE
        exponent = draw_uniform(self.mix.seed, "distractor duration", ids, indices)
        seconds = self.clip_seconds * shortest * (longest / shortest) ** exponent
        return events.assign(
            source_id=-1 - self.draw_indices(2**31, "distractor", ids, indices),
            source_seconds=seconds,
            onset=events.onset * (1 - seconds / get_soundscape_seconds(self.clip_seconds)),
            semitones=0.0,
            stretch=1.0,
        )

    def assign_rooms(self, events: pd.DataFrame) -> pd.DataFrame:
        """Return `events` with an impulse response for those of a share of the soundscapes."""
        if not self.mix.reverb_share:
            return events
        ids = events.soundscape_id.to_numpy()
        is_reverberant = draw_uniform(self.mix.seed, "has reverb", ids) < self.mix.reverb_share
        if len(responses := self.select_sources(IMPULSE_RESPONSE)):
            response_ids = responses.source_id.to_numpy()[self.draw_indices(len(responses), "room", ids)]
            return events.assign(impulse_response_id=response_ids * is_reverberant)
        distances = np.geomspace(1, self.mix.max_distance_meters, DISTANCE_COUNT).round(1)
        distance = distances[self.draw_indices(DISTANCE_COUNT, "distance", ids, events.event.to_numpy())]
        return events.assign(
            impulse_response_id=(-1 - self.draw_indices(ROOM_COUNT, "room", ids)) * is_reverberant,
            distance_meters=np.where(is_reverberant, distance, np.nan),
        )

    def draw_empty_windows(
        self, windows: pd.DataFrame, labelled_windows: pd.DataFrame, class_events: pd.DataFrame
    ) -> pd.DataFrame:
        """Return windows that overlap none of `class_events`, to bring the unlabelled ones to `mix.empty_share`.

        A soundscape gets fewer if its events leave no gap, or if it would exceed CLIP_IDS_PER_SOUNDSCAPE.
        """
        window_counts = windows.groupby("soundscape_id").size()
        ids, share = window_counts.index.to_numpy(), self.mix.empty_share
        expected_counts = labelled_windows.groupby("soundscape_id").size().reindex(ids) / (1 - share) - window_counts
        counts = np.floor(expected_counts.clip(lower=0) + draw_uniform(self.mix.seed, "empty count", ids)).astype(int)
        candidates = pd.DataFrame({"soundscape_id": np.repeat(ids, counts * CANDIDATES_PER_EMPTY_CLIP)})
        keys = draw_uniform(
            self.mix.seed, "empty", candidates.soundscape_id, candidates.groupby("soundscape_id").cumcount()
        )
        last_start = get_soundscape_seconds(self.clip_seconds) / self.clip_seconds - 1
        candidates = candidates.assign(
            start=(keys * last_start).round(2) * self.clip_seconds, seconds=self.clip_seconds, clip_id=candidates.index
        )
        occupied_ids = label_windows(candidates, class_events, self.catalog).clip_id
        empty = candidates[~candidates.clip_id.isin(occupied_ids)].drop_duplicates(["soundscape_id", "start"])
        index = empty.groupby("soundscape_id").cumcount()
        empty = empty.assign(
            clip_id=empty.soundscape_id * CLIP_IDS_PER_SOUNDSCAPE + FIRST_EMPTY_CLIP + index,
            split=self.split,
            use="both",
        )
        return empty[index < empty.soundscape_id.map(counts).clip(upper=CLIP_IDS_PER_SOUNDSCAPE - FIRST_EMPTY_CLIP)]


def _concatenate_events(events: pd.DataFrame, additions: pd.DataFrame | None) -> pd.DataFrame:
    if additions is None or additions.empty:
        return events
    return pd.concat([events, additions]).sort_values(["soundscape_id", "event"], ignore_index=True)
