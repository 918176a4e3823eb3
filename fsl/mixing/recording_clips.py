"""Cutting annotated recordings into clips. Each clip is a soundscape of one excerpt, with no background.

Queries tile a recording, so they have its prevalence. A support clip is centred on one annotation.
"""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from fsl.mixing.clips import add_polyphony, is_labelled
from fsl.mixing.noise import GENERATED_NOISE_ID
from fsl.mixing.plan import CLIP_IDS_PER_SOUNDSCAPE, Plan, get_first_soundscape_id
from fsl.mixing.render_settings import RenderSettings
from fsl.sources.annotated import NO_LABEL
from fsl.sources.recording_splits import MIN_EXAMPLE_COUNT

# A shorter annotation, such as a point label, counts as this share of a clip.
MIN_ANNOTATION_SHARE = 0.01
# SNR is rounded to the levels of the paper's strata, and the outer levels take all values beyond them.
SNR_STEP_DB, SNR_RANGE_DB = 5, (-5, 20)
# Where recordings have no part, runs of this many clips take these parts in rotation.
CLIPS_PER_BLOCK = 4
BLOCK_PARTS = ("train", "test", "train", "val", "train")


@dataclass(frozen=True)
class RecordingClips:
    """The clips of all splits.

    Attributes:
        windows: A row per clip, in order of time, with `split`, `use`, `source_id`, `group` and `source_time`.
        overlaps: A row for each annotation that overlaps each `window`, which is an index of `windows`.
        clip_seconds: The duration of every clip.
    """

    windows: pd.DataFrame
    overlaps: pd.DataFrame
    clip_seconds: float

    def build_plan(self, split: str, time_expansion: int) -> tuple[Plan, pd.DataFrame]:
        """Return the plan and the contents of `split`."""
        windows = self.windows[self.windows.split == split]
        ids = get_first_soundscape_id(split) + np.arange(len(windows))
        windows = windows.assign(
            soundscape_id=ids, clip_id=ids * CLIP_IDS_PER_SOUNDSCAPE, start=0.0, seconds=self.clip_seconds
        )
        soundscapes = windows[["soundscape_id", "split", "seconds"]].assign(
            background_id=GENERATED_NOISE_ID,
            background_time=0.0,
            background_lufs=np.nan,
            time_expansion=time_expansion,
            **asdict(RenderSettings(fade_in_seconds=0.0, fade_out_seconds=0.0)),
        )
        events = windows[["soundscape_id", "source_id", "source_time"]].assign(
            event=0, label=NO_LABEL, source_seconds=self.clip_seconds, onset=0.0, semitones=0.0, stretch=1.0, snr=np.nan
        )
        # A class that is annotated twice in a clip is one label, with the higher SNR.
        labels = self.overlaps.sort_values(["labelled", "snr"], ascending=False).drop_duplicates(["window", "label"])
        labels = labels.assign(snr=((labels.snr / SNR_STEP_DB).round() * SNR_STEP_DB).clip(*SNR_RANGE_DB))
        contents = windows[["clip_id", "group"]].merge(labels, how="left", left_index=True, right_on="window")
        # A clip with no annotation has one unlabelled row, which names its recording.
        contents = contents.assign(
            recording=contents.group, label=contents.label.fillna(NO_LABEL), labelled=contents.labelled.eq(True)
        ).sort_values(["clip_id", "label"], ignore_index=True)
        clips = windows.drop(columns=["source_id", "source_time", "group"])
        return Plan(soundscapes, events, add_polyphony(clips, contents)), contents

    def find_usable_classes(self, roles: dict[str, str], *, by_group: bool) -> dict[str, str]:
        """Return the `roles` of the classes that have enough clips, or none if a base split has no labelled clip.

        A base class needs a training clip, and a novel one MIN_EXAMPLE_COUNT groups if `by_group`, or else annotations.
        """
        labels = self.overlaps[self.overlaps.labelled].join(self.windows[["split"]], on="window")
        base_labels = labels[labels.label.map(roles) == "base"]
        anchors = self.windows[self.windows.use == "support"].groupby("anchor_label").group
        example_counts = anchors.nunique() if by_group else anchors.size()
        usable = {
            *base_labels.label[base_labels.split == "base-train"],
            *example_counts.index[example_counts >= MIN_EXAMPLE_COUNT],
        }
        if not {"base-val", "base-test"} <= set(base_labels.split[base_labels.label.isin(usable)]):
            return {}
        return {label: role for label, role in roles.items() if label in usable}


def cut_recordings(
    recordings: pd.DataFrame, annotations: pd.DataFrame, roles: dict[str, str], clip_seconds: float
) -> RecordingClips:
    """Cut the tables of an annotated catalog into clips of `clip_seconds`, and assign those to splits.

    A clip that overlaps a novel class's annotation is never in a base split of training or validation, and one that
    overlaps a test class's is never in a validation split. If `recordings.part` is null, parts are assigned in time.
    """
    # All recordings lie on one timeline, with gaps that no clip spans.
    extents = recordings.seconds + 2 * clip_seconds
    recordings = recordings.assign(origin=extents.cumsum() - extents)
    annotations = annotations.merge(recordings[["source_id", "origin", "seconds", "group", "part"]])
    annotations = annotations.assign(
        role=annotations.label.map(roles),
        end=np.maximum(
            np.minimum(annotations.end, annotations.seconds), annotations.start + MIN_ANNOTATION_SHARE * clip_seconds
        ),
    )
    windows = pd.concat([_tile_recordings(recordings, clip_seconds), _center_windows(annotations, clip_seconds)])
    windows = windows.assign(position=windows.origin + windows.source_time)
    windows = windows.sort_values(["position", "timeline_seconds"], kind="stable", ignore_index=True)
    overlaps = _find_overlaps(windows, annotations, clip_seconds)
    has_test, has_val = (
        windows.index.isin(overlaps.window[overlaps.role == role]) for role in ("novel-test", "novel-val")
    )
    if recordings.part.isna().all():
        block_indices = (windows.use == "both").cumsum() // CLIPS_PER_BLOCK % len(BLOCK_PARTS)
        part = np.select([has_test, has_val], ["test", "val"], np.array(BLOCK_PARTS)[block_indices])
    else:
        part = windows.part.to_numpy(str)
    split = np.select(
        [(part == "test") & has_test, part == "test", has_test, (part == "val") & has_val, part == "val", ~has_val],
        ["novel-test", "base-test", "", "novel-val", "base-val", "base-train"],
        "",
    )
    is_tile, anchor_split = windows.anchor_label.isna(), windows.anchor_label.map(roles).replace("base", "base-train")
    windows = windows.assign(split=split, use=windows.use.mask(is_tile & np.char.startswith(split, "novel"), "query"))
    windows = windows[(split != "") & (is_tile | (anchor_split == split))]
    columns = ["split", "use", "source_id", "group", "source_time", "anchor_label", "timeline_seconds"]
    overlaps = overlaps.loc[overlaps.window.isin(windows.index), ["window", "label", "snr", "labelled"]]
    return RecordingClips(windows[columns], overlaps, clip_seconds)


def _tile_recordings(recordings: pd.DataFrame, clip_seconds: float) -> pd.DataFrame:
    """A remainder of over half a clip gets a window that ends with the recording."""
    counts = np.maximum((recordings.seconds / clip_seconds).round(), 1).astype(int)
    tiles = recordings.loc[recordings.index.repeat(counts), ["source_id", "origin", "seconds", "group", "part"]]
    start = np.minimum(tiles.groupby(level=0).cumcount() * clip_seconds, (tiles.seconds - clip_seconds).clip(lower=0))
    return tiles.assign(source_time=start, timeline_seconds=tiles.origin + start, use="both")


def _center_windows(annotations: pd.DataFrame, clip_seconds: float) -> pd.DataFrame:
    # Where parts are assigned in time, a window on a base annotation could extend into a test block.
    is_training = (annotations.role == "base") & annotations.part.notna()
    anchors = annotations[is_training | annotations.role.isin(["novel-val", "novel-test"])]
    start = ((anchors.start + anchors.end - clip_seconds) / 2).clip(0, (anchors.seconds - clip_seconds).clip(lower=0))
    return anchors[["source_id", "origin", "group", "part"]].assign(
        source_time=start,
        timeline_seconds=anchors.origin + np.maximum(start + clip_seconds, anchors.end),
        anchor_label=anchors.label,
        use=np.where(anchors.role == "base", "both", "support"),
    )


def _find_overlaps(windows: pd.DataFrame, annotations: pd.DataFrame, clip_seconds: float) -> pd.DataFrame:
    """Join `annotations` with the `windows` that they overlap, which are sorted by `position`."""
    positions = windows.position.to_numpy()
    starts, ends = ((annotations.origin + annotations[column]).to_numpy() for column in ("start", "end"))
    firsts = np.searchsorted(positions, starts - clip_seconds, side="right")
    counts = np.searchsorted(positions, ends) - firsts
    rows = np.repeat(np.arange(len(annotations)), counts)
    indices = np.arange(counts.sum()) + (firsts - (np.cumsum(counts) - counts))[rows]
    overlap_seconds = np.minimum(positions[indices] + clip_seconds, ends[rows]) - np.maximum(
        positions[indices], starts[rows]
    )
    overlaps = annotations[["label", "role", "snr"]].iloc[rows].reset_index(drop=True)
    is_anchor = windows.anchor_label.to_numpy()[indices] == overlaps.label.to_numpy()
    return overlaps.assign(
        window=indices, labelled=is_anchor | is_labelled(overlap_seconds, clip_seconds, (ends - starts)[rows])
    )
