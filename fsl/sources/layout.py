"""Inferring which directory levels name the classes and the splits."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from fsl.errors import ShotcallerError, format_truncated_list

# The names of the directories above a file, from the data set's root down.
DirectoryNames = tuple[str, ...]

PART_BY_SPLIT_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
    **dict.fromkeys(("dev", "development"), "dev"),
}
SPLIT_NAME_AFFIX = re.compile(r"^(audio|data)[ _.-]|[ _.-]?(set|data|audio|split)$")
FOLD_NAME = re.compile(r"(fold|split|shard)[ _-]?\d+", re.IGNORECASE)
# Subdirectories that organize the files of one class.
BATCH_NAME = re.compile(
    r"(fold|split|shard|session|take|day|night|site|part|batch|recording|recorder|rec|mic|speaker)[ _-]?\d+"
    r"|(19|20)\d\d([ _.-]?\d\d){0,2}|audio|wavs?|flac|mp3|ogg",
    re.IGNORECASE,
)


def map_split_names(names: Iterable[str]) -> dict[str, str]:
    """Return the part (train, val or test) for each of `names` that is the name of a split."""
    keys = {name: SPLIT_NAME_AFFIX.sub("", name.casefold()) for name in names}
    parts = {name: PART_BY_SPLIT_NAME[key] for name, key in keys.items() if key in PART_BY_SPLIT_NAME}
    # Speech corpora validate on "dev", whereas DCASE and FSD50K train on it.
    dev_part = "val" if "train" in parts.values() else "train"
    return {name: dev_part if part == "dev" else part for name, part in parts.items()}


def infer_parts(directories: Collection[DirectoryNames], class_depth: int | None = None) -> dict[DirectoryNames, str]:
    """Return the part of each of `directories` that is inside a split directory.

    The split level is the first, other than `class_depth`, at which most names are those of two or more splits.
    A class named "train" therefore stays a class.
    """
    for index in range(max(map(len, directories), default=0)):
        names = _get_level_names(directories, index)
        parts = map_split_names(names)
        if index + 1 != class_depth and len(set(parts.values())) > 1 and 2 * len(parts) > len(names):
            return {
                components: parts[components[index]]
                for components in directories
                if len(components) > index and components[index] in parts
            }
    return {}


def find_class_level(directories: Collection[DirectoryNames]) -> int | None:
    """Return the first level (from 1) that has several names which are not all splits or folds, or None."""
    for index in range(max(map(len, directories), default=0)):
        names = _get_level_names(directories, index)
        if len(names) > 1 and not _are_partition_names(names):
            return index + 1
    return None


def check_class_level(root: Path, directories: Collection[DirectoryNames], class_depth: int) -> None:
    """Raise ShotcallerError if a directory at `class_depth` has subdirectories that may be the classes instead."""
    split_directories = infer_parts(directories, class_depth)
    subdirectories: dict[DirectoryNames, dict[DirectoryNames, DirectoryNames]] = defaultdict(dict)
    for directory in sorted(directories):
        below = directory[class_depth:]
        is_split_below = directory in split_directories and not map_split_names(directory[:class_depth])
        splits = map_split_names(below) if is_split_below else {}
        if key := tuple(name for name in below if not BATCH_NAME.fullmatch(name) and name not in splits):
            subdirectories[directory[:class_depth]].setdefault(key, directory)
    for parent, children in subdirectories.items():
        if len(children) > 1:
            depth = find_class_level(children.values()) or class_depth + 1
            examples = dict.fromkeys("/".join(child[:depth]) for child in children.values())
            raise ShotcallerError(
                f"The class level of {root} is ambiguous. Set source.class_depth={class_depth} if "
                f"{'/'.join(parent)} is one class, or source.class_depth={depth} if "
                f"{format_truncated_list(examples, limit=2)} are classes."
            )


def _get_level_names(directories: Iterable[DirectoryNames], index: int) -> set[str]:
    return {directory[index] for directory in directories if len(directory) > index}


def _are_partition_names(names: Collection[str]) -> bool:
    splits = map_split_names(names)
    return all(name in splits or FOLD_NAME.fullmatch(name) for name in names)
