"""AudioSet (Gemmeke et al., 2017): its published tables, and the subset of its clips that is available locally."""

import json
import re
from pathlib import Path

import pandas as pd

from fsl.core.seeding import compute_stable_ids
from fsl.errors import ShotcallerError
from fsl.files.discovery import walk_audio_files
from fsl.sources.listing import Listing, build_file_table

MIN_QUALITY = 0.8
TRAINING_PER_VALIDATION = 10
TRAINING_LISTS = ("balanced_train_segments.csv", "unbalanced_train_segments.csv")
# A video's id, as downloaders name its clip: with an optional prefix Y and an optional start and end.
CLIP_NAME = re.compile(r"Y?([\w-]{11})(?:[_ -][\d._ -]+)?")


def read_accurate_leaves(tables: Path) -> dict[str, str]:
    """Return the names, by id, of the ontology's leaves with a rated label accuracy of at least MIN_QUALITY."""
    ontology = json.loads((tables / "ontology.json").read_bytes())
    quality = pd.read_csv(tables / "qa_true_counts.csv")
    accurate_ids = set(quality.label_id[quality.num_true / quality.num_rated >= MIN_QUALITY])
    return {node["id"]: node["name"] for node in ontology if not node["child_ids"] and node["id"] in accurate_ids}


def list_audioset(root: Path, tables: Path, *, seed: int) -> Listing:
    """List the clips below `root`, labelled from the directory `tables`. `seed` selects the validation clips."""
    try:
        leaves = read_accurate_leaves(tables)
        training_lists = [name for name in TRAINING_LISTS if (tables / name).exists()] or TRAINING_LISTS[:1]
        part_by_list = {"eval_segments.csv": "test", **dict.fromkeys(training_lists, "train")}
        clips = pd.concat(
            [_read_segments(tables / name, leaves).assign(part=part) for name, part in part_by_list.items()]
        )
    except FileNotFoundError as error:
        raise ShotcallerError(
            f"{error.filename} is missing. Put AudioSet's published tables there, "
            f"or set source.tables to their directory."
        ) from None
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise ShotcallerError(f"The tables in {tables} are not AudioSet's: {error}") from None
    name_matches = ((CLIP_NAME.fullmatch(file.stem), file) for file in sorted(walk_audio_files(root), reverse=True))
    paths = {match[1]: file.relative_to(root).as_posix() for match, file in name_matches if match}
    clips = clips.assign(path=clips.video.map(paths)).reset_index(drop=True)
    available_clips = clips.dropna(subset="path")
    if available_clips.empty:
        raise ShotcallerError(
            f"{root} contains none of the listed clips. Name each by its video's id, as ID.wav or YID.wav."
        )
    is_validation = (
        compute_stable_ids(f"{seed} {video}" for video in available_clips.video) % (TRAINING_PER_VALIDATION + 1) == 0
    )
    available_clips = available_clips.assign(
        part=available_clips.part.mask(is_validation & (available_clips.part == "train"), "val")
    )
    available_clips = available_clips[
        available_clips.label.isin(available_clips.label[available_clips.part == "train"])
    ]
    steps = {
        "accurate leaf classes": len(leaves),
        "classes with training audio": available_clips.label.nunique(),
        "clips listed": clips.video.nunique(),
        "clips found": clips.dropna(subset="path").video.nunique(),
    }
    missing = {label: int(count) for label, count in clips.label[clips.path.isna()].value_counts().items()}
    rows = list(available_clips[["path", "label", "video", "part"]].itertuples(index=False, name=None))
    return Listing(root, build_file_table(rows), published=True, steps=steps, missing=missing)


def _read_segments(path: Path, leaves: dict[str, str]) -> pd.DataFrame:
    """Return a row for each of a clip's labels that is an accurate leaf."""
    names = ["video", "start", "end", "ids"]
    parts = []
    with pd.read_csv(path, names=names, comment="#", skipinitialspace=True, dtype=str, chunksize=200_000) as chunks:
        for chunk in chunks:
            labels = chunk.set_index("video").ids.str.split(",").explode().map(leaves).dropna()
            parts.append(labels.rename("label").reset_index())
    return pd.concat(parts)
