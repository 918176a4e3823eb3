"""Planning a sound event detection (SED) data set from a run's sources, with any classes in any split."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fsl.config.mix import MixConfig, SoundscapeCounts
from fsl.core.seeding import draw_uniform
from fsl.core.splits import SPLITS
from fsl.errors import ShotcallerError, format_suggestion, format_truncated_list
from fsl.mixing.noise import GENERATED_NOISE_ID, NOISE_SECONDS
from fsl.mixing.plan import Plan, get_soundscape_seconds
from fsl.mixing.recipe import draw_plan
from fsl.runs import Run
from fsl.sources.auxiliary import SPLIT_BY_SETTING
from fsl.sources.catalog import assign_parts
from fsl.store import schemas

# The part of the recordings that each split of the data set is drawn from.
PART_BY_SPLIT = {"train": "train", "validation": "val", "test": "test"}
DEFAULT_FILE_COUNTS = {"train": 1_000, "validation": 200, "test": 200}
MIN_SECONDS, MAX_SECONDS = 1, 600
# The limit on a split's duration, in soundscapes of the run.
MAX_SEGMENTS = 1_000_000


@dataclass(frozen=True)
class SedOptions:
    """The contents of a data set.

    Attributes:
        seconds: The duration of each file. The default is that of the run's soundscapes.
        file_counts: The number of files in each split to write. The default is `DEFAULT_FILE_COUNTS`.
        labels: The class names of any split. The default for each is every class that has a recording for it.
    """

    seconds: float | None = None
    file_counts: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)


def draw_sed_plan(run: Run, options: SedOptions, warn: Callable[[str], object] = lambda message: None) -> Plan:
    """Draw soundscapes under the mix settings of `run`. No two splits share a recording, and the plan has no clips.

    `warn` is called for each split that lacks a recording of some of its default classes.
    """
    if run.experiment.mix.unmixed or run.experiment.source.kind == "annotated":
        raise ShotcallerError(
            f"The clips of the run {run.id} are unmixed, so it has no events to mix. Use --only clips."
        )
    if options.seconds is not None and not MIN_SECONDS <= options.seconds <= MAX_SECONDS:
        raise ShotcallerError(
            f"--duration should be from {MIN_SECONDS} to {MAX_SECONDS} seconds, not {options.seconds:g}."
        )
    catalog, mix = run.catalog, run.experiment.mix
    auxiliary = catalog[catalog.split.isin([split for key, split in SPLIT_BY_SETTING.items() if getattr(mix, key)])]
    sources = catalog[catalog.split.isin(SPLITS)]
    sources = sources.assign(part=assign_parts(sources, run.experiment.classes.seed))
    clip_seconds = float(run.read_table(schemas.CLIPS, columns=["seconds"]).seconds.iloc[0])
    segment_seconds = get_soundscape_seconds(clip_seconds)
    seconds = options.seconds or segment_seconds
    # A file has the events of as many soundscapes as fit in it, so the event rate is about the run's.
    segments_per_file = max(1, round(seconds / segment_seconds))
    soundscape_tables, event_tables = [], []
    for split, file_count in (options.file_counts or DEFAULT_FILE_COUNTS).items():
        if file_count * segments_per_file > MAX_SEGMENTS:
            limit = MAX_SEGMENTS // segments_per_file
            raise ShotcallerError(
                f"A split can have {limit:,} files of {seconds:g} s, not {file_count:,}. Lower --count."
            )
        split_sources = _select_sources(sources, split, options.labels.get(split, ()), warn)
        segment_count = file_count * segments_per_file
        segments = _draw_segments(split_sources, auxiliary, PART_BY_SPLIT[split], segment_count, mix, clip_seconds)
        soundscapes, events = _join_segments(
            segments.soundscapes, segments.events, segments_per_file, seconds, mix.seed
        )
        soundscape_tables.append(soundscapes.assign(split=split))
        event_tables.append(events)
    no_clips = schemas.CLIPS.schema.empty_table().to_pandas()
    return Plan(pd.concat(soundscape_tables, ignore_index=True), pd.concat(event_tables, ignore_index=True), no_clips)


def _select_sources(
    sources: pd.DataFrame, split: str, labels: Sequence[str], warn: Callable[[str], object]
) -> pd.DataFrame:
    all_labels = sorted(sources.label.unique())
    labels = [unicodedata.normalize("NFC", label) for label in labels]
    for label in labels:
        if label not in all_labels:
            raise ShotcallerError(f"The run has no class '{label}'. {format_suggestion(label, all_labels)}")
    selected = sources[(sources.part == PART_BY_SPLIT[split]) & sources.label.isin(labels or all_labels)]
    if absent_labels := sorted(set(labels or all_labels) - set(selected.label)):
        message = (
            f"These classes have too few recordings for the {split} split: {format_truncated_list(absent_labels)}."
        )
        if labels or selected.empty:
            raise ShotcallerError(f"{message}\nAdd recordings, or change --label or --count.")
        warn(message)
    return selected


def _draw_segments(
    sources: pd.DataFrame, auxiliary: pd.DataFrame, part: str, count: int, mix: MixConfig, clip_seconds: float
) -> Plan:
    """Draw `count` soundscapes of `sources` as the base split of `part`, with any backgrounds in `auxiliary`."""
    if part == "val":
        # The base validation and test splits share the query backgrounds, and no base split uses the support ones.
        auxiliary = auxiliary.assign(part=auxiliary.part.replace({"support": "query", "query": "support"}))
    catalog = pd.concat([sources.assign(split=f"base-{part}"), auxiliary], ignore_index=True)
    split_mix = mix.model_copy(update={"soundscapes": SoundscapeCounts(**{f"base_{part}": count}), "empty_share": 0})
    return draw_plan(catalog, f"base-{part}", split_mix, clip_seconds)[0]


def _join_segments(
    segments: pd.DataFrame, events: pd.DataFrame, segments_per_file: int, seconds: float, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Join every `segments_per_file` consecutive soundscapes into one of `seconds`, and draw their onsets again.

    The first one's background and room apply to the whole.
    """
    first_id = segments.soundscape_id.iloc[0]
    soundscapes = segments.iloc[::segments_per_file]
    is_generated = soundscapes.background_id == GENERATED_NOISE_ID
    soundscapes = soundscapes.assign(
        soundscape_id=first_id + np.arange(len(soundscapes)),
        seconds=seconds,
        background_time=soundscapes.background_time.mask(
            is_generated, soundscapes.background_time.clip(upper=max(NOISE_SECONDS - seconds, 0))
        ),
    )
    file_ids = first_id + (events.soundscape_id - first_id) // segments_per_file
    events = events.assign(
        soundscape_id=file_ids,
        event=events.groupby(file_ids).cumcount(),
        source_seconds=np.minimum(events.source_seconds, seconds / events.stretch),
    )
    if "impulse_response_id" in events:
        events["impulse_response_id"] = events.groupby("soundscape_id").impulse_response_id.transform("first")
    if "distance_meters" in events:
        events["distance_meters"] = events.groupby("soundscape_id").distance_meters.ffill()
    slack_seconds = (seconds - events.source_seconds * events.stretch).clip(lower=0)
    return soundscapes, events.assign(
        onset=draw_uniform(seed, "onset", events.soundscape_id, events.event) * slack_seconds
    )
