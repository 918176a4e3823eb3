"""The catalog rows of the user's audio that has no class: backgrounds, impulse responses and distractors."""

import numpy as np
import pandas as pd

from fsl.core.seeding import compute_stable_id, compute_stable_ids
from fsl.errors import ShotcallerError
from fsl.sources.listing import BACKGROUND

IMPULSE_RESPONSE, DISTRACTOR = "impulse-response", "distractor"
# The `label` and `split` of the rows, by the `[mix]` setting that names their directory.
SPLIT_BY_SETTING = {"backgrounds": BACKGROUND, "impulse_responses": IMPULSE_RESPONSE, "distractors": DISTRACTOR}
# Files take these values of `part` in rotation. No background is in two of them.
BACKGROUND_PARTS = ("train", "query", "support")
MIN_BACKGROUND_PART_SECONDS = 0.5


def build_auxiliary_rows(files: pd.DataFrame, *, sample_rate: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the catalog rows of `files`, and the `left_out` rows of those that are unusable.

    `files` has `path`, `label` (a value of SPLIT_BY_SETTING), `sha256` and each file's row of its bank, which was
    decoded at `sample_rate` Hz. A row's id, recording and part depend on `seed` and the content, not on the path.
    """
    left_out = files[files.problem.notna()].rename(columns={"problem": "reason"})[["path", "label", "reason"]]
    tables = []
    for setting, split in SPLIT_BY_SETTING.items():
        if (rows := files[files.label == split]).empty:
            continue
        usable = rows[rows.problem.isna()].drop_duplicates("sha256")
        if usable.empty:
            raise ShotcallerError(f"mix.{setting} has no usable audio: {rows.path.iloc[0]} is {rows.problem.iloc[0]}.")
        usable = usable.iloc[np.argsort([compute_stable_id(seed, split, sha256) for sha256 in usable.sha256])]
        usable = usable.assign(split=split, recording=usable.sha256, part=None, grouped_by=None)
        if split == BACKGROUND:
            usable = _assign_background_parts(usable, sample_rate)
        tables.append(usable.assign(source_id=compute_stable_ids(f"{split} " + usable.sha256 + usable.part.fillna(""))))
    return pd.concat(tables, ignore_index=True), left_out


def _assign_background_parts(files: pd.DataFrame, sample_rate: int) -> pd.DataFrame:
    """Give each file one part. If there are fewer files than parts, give each part an interval of every file."""
    part_count = len(BACKGROUND_PARTS)
    if len(files) >= part_count:
        return files.assign(part=np.resize(BACKGROUND_PARTS, len(files)))
    frames = files.frames // part_count
    if frames.min() < MIN_BACKGROUND_PART_SECONDS * sample_rate:
        raise ShotcallerError(
            f"mix.backgrounds needs {part_count} files, or fewer of at least "
            f"{part_count * MIN_BACKGROUND_PART_SECONDS:g} s each, to keep training, support and queries apart."
        )
    return pd.concat(
        files.assign(
            part=part,
            frames=frames,
            offset=files.offset + index * frames,
            start=index * frames / sample_rate,
            end=(index + 1) * frames / sample_rate,
        )
        for index, part in enumerate(BACKGROUND_PARTS)
    )


def describe_backgrounds(rows: pd.DataFrame) -> list[str]:
    """Return a notice if the auxiliary catalog `rows` have background files that were divided in time."""
    divided = rows[(rows.split == BACKGROUND) & rows.start.notna()]
    message = (
        f"mix.backgrounds has {divided.sha256.nunique()} usable file(s), so training, support and queries use "
        f"different thirds of each. Give at least {len(BACKGROUND_PARTS)} recordings to keep them apart."
    )
    return [message] if len(divided) else []
