"""Reading annotations in any supported format, each matched to its audio file."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from fsl.errors import ShotcallerError
from fsl.files.annotation_csv import read_annotation_csv
from fsl.files.annotation_record import Annotation
from fsl.files.audacity_labels import format_audacity_labels, read_audacity_labels
from fsl.files.audio_matching import AudioIndex, derive_audio_names
from fsl.files.detections import read_detections
from fsl.files.discovery import PathResolver, walk_entries
from fsl.files.raven_tables import format_raven_table, read_raven_table
from fsl.files.user_tables import WORKBOOK_SUFFIXES, UnknownFormatError

__all__ = ["Annotation", "format_audacity_labels", "format_raven_table", "read_annotations", "read_detections"]

TABLE_SUFFIXES = (".txt", ".tsv", ".csv")


def read_annotations(source: Path, audio_paths: Sequence[Path] = ()) -> list[Annotation]:
    """Return the annotations in `source`, in its order and without duplicates, each with its audio path.

    `source` is an Audacity label file, a Raven selection table, a CSV with path, start, end and label, or a
    directory of those. `audio_paths` are the audio files that the user gave. They do not filter the result, and
    an annotation of one of them has exactly that path. A path in a table that matches no file is returned as it
    is, relative to the table's directory, since scoring needs no audio.

    Raises ShotcallerError if a table is invalid, if it has no paths and matches no audio file, or if `source`
    is a table with no rows.
    """
    if not source.exists():
        raise ShotcallerError(f"The annotation file or directory {source} does not exist.")
    if source.is_dir():
        return _read_directory(source, _AudioMatcher(audio_paths, default_path=None))
    if not (annotations := _read_table(source)):
        raise ShotcallerError(f"{source} is empty: it has no annotations.")
    matcher = _AudioMatcher(audio_paths, default_path=audio_paths[0] if len(audio_paths) == 1 else None)
    return list(dict.fromkeys(matcher.assign_paths(source, annotations)))


def _read_table(path: Path) -> list[Annotation]:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise UnknownFormatError(f"{path} is a workbook. Save its sheet as CSV.")
    for read_format in (read_raven_table, read_annotation_csv):
        with contextlib.suppress(UnknownFormatError):
            return read_format(path)
    return read_audacity_labels(path)


def _read_directory(directory: Path, matcher: _AudioMatcher) -> list[Annotation]:
    tables: dict[Path, list[Annotation]] = {}
    for path in map(Path, walk_entries(directory)):
        if path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir():
            try:
                tables[path] = matcher.assign_paths(path, _read_table(path))
            except UnknownFormatError:
                # A README is skipped, but not a file that is named after a recording.
                if matcher.find_table_audio(path):
                    raise
    if not tables:
        raise ShotcallerError(f"{directory} contains no Audacity label files, Raven selection tables or CSV tables.")
    # Detections that `tag` wrote beside the user's own tables are not ground truth.
    user_tables = [annotations for path, annotations in tables.items() if not _is_tag_output(path)]
    return list(dict.fromkeys(annotation for table in user_tables or tables.values() for annotation in table))


def _is_tag_output(path: Path) -> bool:
    if path.suffix.lower() != ".csv":
        return ".tags" in path.suffixes
    try:
        read_detections(path)
    except ShotcallerError:
        return False
    return True


class _AudioMatcher:
    """Resolves the audio paths of tables. `default_path` is for a one-file table that matches nothing else."""

    def __init__(self, audio_paths: Sequence[Path], default_path: Path | None) -> None:
        self._default_path = default_path
        self._given_index = AudioIndex(audio_paths)
        self._given_by_real_path = {path.resolve(): path for path in audio_paths}
        self._index_directory = cache(AudioIndex.from_directory)

    def assign_paths(self, table_path: Path, annotations: list[Annotation]) -> list[Annotation]:
        references = list(dict.fromkeys(annotation.path for annotation in annotations))
        resolver = PathResolver(table_path.parent)
        paths: dict[Path | None, Path] = {}
        locations: dict[Path, Path] = {}
        for reference in references:
            if reference is None:
                path = self._require_table_audio(table_path)
            else:
                location = Path(os.path.normpath(resolver.resolve_path(str(reference))))
                path = self._find_named_audio(table_path, location, is_only_file=len(references) == 1)
                if locations.setdefault(path, location) != location:
                    raise ShotcallerError(
                        f"{table_path} names {locations[path]} and {location}, and both match only {path}. "
                        "Correct the paths, or pass both audio files."
                    )
            paths[reference] = self._given_by_real_path.get(path.resolve(), path)
        return [replace(annotation, path=paths[annotation.path]) for annotation in annotations]

    def find_table_audio(self, table_path: Path) -> Path | None:
        names = list(derive_audio_names(table_path))
        return (
            self._given_index.find_audio(names, table_path)
            or self._default_path
            or self._index_directory(table_path.parent).find_audio(names, table_path)
        )

    def _require_table_audio(self, table_path: Path) -> Path:
        if path := self.find_table_audio(table_path):
            return path
        raise ShotcallerError(
            f"{table_path} matches no audio file. Pass its audio file, or name the table after it "
            "(NAME.txt or NAME.Table.1.selections.txt for NAME.wav)."
        )

    def _find_named_audio(self, table_path: Path, location: Path, *, is_only_file: bool) -> Path:
        if location.is_file():
            return location
        # The stem also matches audio that was converted to another format.
        names = [location.name, location.stem]
        return (
            self._given_index.find_audio(names, location)
            or self._index_directory(table_path.parent).find_audio(names, location)
            or (self.find_table_audio(table_path) if is_only_file else None)
            or location
        )
