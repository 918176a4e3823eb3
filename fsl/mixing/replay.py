"""Converting FSD-MIX's published JAMS files and clip tables to plans."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import pandas as pd

from fsl.config.mix import SoundscapeCounts
from fsl.core.progress import report_progress
from fsl.core.splits import SPLITS
from fsl.errors import ShotcallerError
from fsl.files.archives import read_members
from fsl.mixing.clips import CLIP_SECONDS, label_windows
from fsl.mixing.jams import parse_jams
from fsl.mixing.plan import CLIP_IDS_PER_SOUNDSCAPE, get_first_soundscape_id
from fsl.sources.fsd_mix import parse_jams_split, parse_soundscape_number
from fsl.sources.listing import BACKGROUND
from fsl.store import schemas


def read_soundscapes(
    jams: Path, catalog: pd.DataFrame, limits: SoundscapeCounts
) -> tuple[pd.DataFrame, pd.DataFrame, Counter[str]]:
    """Parse each JAMS file in `jams` (an archive or directory) whose number is below its split's limit.

    Returns the soundscapes, the events, and each split's count of soundscapes that use Scaper's reverb.
    """
    # The files name their sources by paths on the authors' machine; only the last two components are portable.
    sources = {(row.split, _get_path_tail(row.path)): (row.source_id, row.label) for row in catalog.itertuples()}
    soundscapes: dict[str, list[object]] = defaultdict(list)
    events: dict[str, list[object]] = defaultdict(list)
    reverb_counts: Counter[str] = Counter()

    def find_source(split: str, file: str, name: str) -> tuple[int, str]:
        if (split, _get_path_tail(file)) not in sources:
            raise ShotcallerError(
                f"{name} references {_get_path_tail(file)}, which is not among the usable {split} sources."
            )
        return sources[split, _get_path_tail(file)]

    for name, content in read_members(jams, _is_soundscape):
        split = parse_jams_split(name)
        try:
            number = parse_soundscape_number(name)
            if number >= limits.get_count(split):
                continue
            soundscape, soundscape_events = parse_jams(content)
        except (ValueError, LookupError, TypeError, StopIteration) as error:
            raise ShotcallerError(f"{name} in {jams} is not a soundscape by Scaper ({error!r}).") from None
        soundscape_id = get_first_soundscape_id(split) + number
        reverb_counts[split] += soundscape["reverb"]
        background_id, _ = find_source(BACKGROUND, soundscape["file"], name)
        _append_row(
            soundscapes,
            schemas.SOUNDSCAPES,
            soundscape,
            soundscape_id=soundscape_id,
            split=split,
            background_id=background_id,
        )
        for event in soundscape_events:
            source_id, label = find_source(split, event["file"], name)
            _append_row(events, schemas.EVENTS, event, soundscape_id=soundscape_id, source_id=source_id, label=label)
        report_progress(f"{len(soundscapes['split']):,} soundscapes read")
    if missing_splits := [split for split in SPLITS if split not in reverb_counts]:
        raise ShotcallerError(f"{jams} contains no soundscapes of {missing_splits[0]}.")
    soundscape_table = pd.DataFrame(soundscapes).sort_values("soundscape_id")
    return soundscape_table, pd.DataFrame(events).sort_values(["soundscape_id", "event"]), reverb_counts


def _is_soundscape(name: str) -> bool:
    return name.endswith(".jams") and "/." not in f"/{name}".replace("/./", "/") and parse_jams_split(name) in SPLITS


def _get_path_tail(path: str) -> str:
    return "/".join(PurePosixPath(path).parts[-2:])


def _append_row(
    columns: dict[str, list[object]], table: schemas.Table, row: Mapping[str, object], **extra_values: object
) -> None:
    values = {**row, **extra_values}
    for name in table.columns:
        if name not in table.optional:
            columns[name].append(values[name])


def build_published_clips(
    table: pd.DataFrame, events: pd.DataFrame, catalog: pd.DataFrame, *, split: str, limit: int
) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    """Return the windows of `split`, their contents with the published labels, and a mismatch count.

    `table` is from `read_clip_table`, and soundscapes numbered `limit` or above are dropped. The count is of the clips
    that `label_windows` labels differently.
    """
    table = table[table.number < limit].sort_values(["number", "start"], ignore_index=True)
    soundscape_id = get_first_soundscape_id(split) + table.number
    clip_id = soundscape_id * CLIP_IDS_PER_SOUNDSCAPE + table.groupby("number").cumcount()
    windows = table.assign(clip_id=clip_id, soundscape_id=soundscape_id, split=split, seconds=CLIP_SECONDS, use="both")
    published = windows[["clip_id", "soundscape_id", "labels"]].explode("labels").dropna()
    published = published.rename(columns={"labels": "label"}).astype({"label": "str"})

    recordings = catalog.set_index("source_id").recording
    recorded_events = events.assign(recording=events.source_id.map(recordings)).drop_duplicates(
        ["soundscape_id", "label"]
    )
    published = published.merge(recorded_events, on=["soundscape_id", "label"], how="left")
    if not (unmatched := published[published.recording.isna()]).empty:
        number = unmatched.soundscape_id.iloc[0] - get_first_soundscape_id(split)
        raise ShotcallerError(
            f"The {split} clip table labels soundscape_{number} '{unmatched.label.iloc[0]}', but its JAMS file "
            "is missing or has no such event. Use tables and JAMS files of one release."
        )

    overlapping, key_columns = label_windows(windows, events, catalog), ["clip_id", "label"]
    comparison = overlapping.loc[overlapping.labelled, key_columns].merge(
        published[key_columns], how="outer", indicator="side"
    )
    # Published rows come first, so `drop_duplicates` retains them.
    contents = pd.concat([published.assign(labelled=True), overlapping.assign(labelled=False)])[
        schemas.CONTENTS.columns
    ]
    contents = contents.drop_duplicates([*key_columns, "recording"]).sort_values(key_columns, ignore_index=True)
    return (
        windows.drop(columns=["labels", "number"]),
        contents,
        int(comparison.clip_id[comparison.side != "both"].nunique()),
    )
