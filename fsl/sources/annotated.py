"""Listing annotated recordings, and the audio files beside them that have no annotation."""

import os
from pathlib import Path

import pandas as pd

from fsl.errors import ShotcallerError
from fsl.files.annotations import read_annotations
from fsl.files.discovery import is_audio_entry, list_audio_files, walk_audio_files
from fsl.sources.listing import Listing, build_file_table

# The label of a recording as a whole, in a listing, and of one with no annotation, in a catalog.
NO_LABEL = ""


def list_annotated_source(source: Path, audio: Path | None = None) -> Listing:
    """Return a listing with a row of `files` for each recording, and the table `annotations`.

    Args:
        source: Anything that `read_annotations` accepts.
        audio: The recordings' directory, or the only recording, if the tables alone do not locate them.
    """
    root = source if source.is_dir() else source.parent
    if audio and not audio.exists():
        raise ShotcallerError(f"source.audio names {audio}, which does not exist.")
    audio_paths = list_audio_files([audio]) if audio else list(walk_audio_files(source)) if source.is_dir() else []
    records = read_annotations(source, audio_paths)
    if not records:
        raise ShotcallerError(f"{source} has no annotations.")
    annotated_paths = {record.path for record in records if record.path}
    sibling_paths = [path for parent in {path.parent for path in annotated_paths} for path in _list_siblings(parent)]
    # A file that is reached by two paths, through a link, is one recording.
    path_by_target = {
        path.resolve(): path
        for paths in (sibling_paths, audio_paths if audio else [], annotated_paths)
        for path in sorted(paths, reverse=True)
    }
    names = {
        path: _format_path(path_by_target[path.resolve()], root)
        for path in (*annotated_paths, *path_by_target.values())
    }
    annotations = pd.DataFrame(
        [
            (names[record.path], record.label, record.start, record.end, record.low_hertz, record.high_hertz)
            for record in records
            if record.path
        ],
        columns=["path", "label", "start", "end", "low_hertz", "high_hertz"],
    ).astype({"low_hertz": float, "high_hertz": float})
    annotations = _fill_labels(annotations, source).drop_duplicates().sort_values(["path", "start", "end", "label"])
    files = build_file_table([(name, NO_LABEL, name, None) for name in set(names.values())])
    return Listing(root, files, trim="none", has_recording_ids=False, annotations=annotations.reset_index(drop=True))


def _list_siblings(directory: Path) -> list[Path]:
    entries = os.scandir(directory) if directory.is_dir() else ()
    return [Path(entry) for entry in entries if not entry.name.startswith(".") and is_audio_entry(entry)]


def _format_path(path: Path, root: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _fill_labels(annotations: pd.DataFrame, source: Path) -> pd.DataFrame:
    """Give unlabelled annotations the only label, or the name of `source` if there is none."""
    labels = sorted(set(annotations.label) - {NO_LABEL}) or [source.stem]
    is_unlabelled = annotations.label == NO_LABEL
    if is_unlabelled.any() and len(labels) > 1:
        first = annotations[is_unlabelled].iloc[0]
        raise ShotcallerError(
            f"{source} has {len(labels)} classes, and {is_unlabelled.sum():,} annotation(s) with no label, "
            f"such as at {first.start:g} s of {first.path}. Label them all."
        )
    return annotations.assign(label=annotations.label.mask(is_unlabelled, labels[0]))
