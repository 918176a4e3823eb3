"""Manifests: tables of path and label, with an optional recording, split and interval."""

import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from fsl.errors import ShotcallerError, format_suggestion, format_truncated_list
from fsl.files.audio_matching import AudioIndex
from fsl.files.discovery import PathResolver
from fsl.files.user_tables import (
    COMMON_HEADINGS,
    Headings,
    Row,
    UserTable,
    normalize_heading,
    normalize_name,
    read_table,
)
from fsl.sources.labels import SourceRow, parse_label
from fsl.sources.layout import map_split_names
from fsl.sources.listing import Interval

HEADINGS: Headings = {
    **COMMON_HEADINGS,
    # The last two are the Freesound ids in the tables of ESC-50 and UrbanSound8K.
    "recording": ("recording", "recordingid", "recordings", "srcfile", "fsid"),
    "split": ("split",),
    "duration": ("duration", "durations"),
}
# Its start and end locate a slice in the original recording, not an interval in the slice.
URBANSOUND8K_HEADINGS = {"slicefilename", "fsid"}
OTHER_UNIT_HEADING = re.compile(r"(start|begin|onset|end|stop|offset)(time)?(ms|msec|milliseconds|samples?|frames?)")


@dataclass(frozen=True)
class Manifest:
    """A table's rows, and the messages about how it was read."""

    rows: list[SourceRow]
    notices: list[str]


def open_manifest(path: Path) -> UserTable:
    """Return the table in `path`. Raises UnknownFormatError if it has no path and label columns."""
    return read_table(path, HEADINGS, ["path", "label"])


def parse_manifest(table: UserTable, root: Path, audio_paths: Sequence[Path] = ()) -> Manifest:
    """Return the table's rows, with paths relative to `root`.

    The table's paths are absolute or relative to its directory. One that does not exist is looked up by file name
    in `audio_paths`. Raises ShotcallerError if no path exists, or if the table is ambiguous.
    """
    table = _select_columns(table)
    parts = map_split_names({table.get_text(row, "split") for row in table.rows})
    paths = _resolve_paths(table, audio_paths)
    relative_paths = {text: Path(os.path.relpath(path, root)).as_posix() for text, path in paths.items()}
    rows: dict[tuple[str, str, Interval], SourceRow] = {}
    for row in table.rows:
        path, label = relative_paths[table.require_text(row, "path")], parse_label(table.require_text(row, "label"))
        if (split := table.get_text(row, "split")) and split not in parts:
            advice = format_suggestion(split, ["train", "val", "test"])
            raise ShotcallerError(f"{table.locate_row(row)} has the split '{split}'. {advice}")
        if not label:
            raise ShotcallerError(f"{table.locate_row(row)} has an empty list of labels. Delete the row.")
        recording = normalize_name(table.get_text(row, "recording")) or None
        entry = SourceRow(path, label, recording, parts.get(split), _parse_interval(table, row))
        if rows.setdefault((path, label, entry.interval), entry) != entry:
            raise ShotcallerError(
                f"{table.locate_row(row)} lists {path} again with another recording or split. Keep one."
            )
    if not rows:
        raise ShotcallerError(f"{table.path} lists no files.")
    missing = [path for path in paths.values() if not path.exists()]
    if len(missing) == len(paths):
        raise ShotcallerError(
            f"None of the {len(paths):,} path(s) in {table.path} exists, such as {missing[0]}. "
            "Paths must be absolute or relative to the table's directory."
        )
    notices = []
    if missing:
        notices.append(f"{len(missing):,} of {len(paths):,} paths in {table.path} do not exist, such as {missing[0]}.")
    if unused := [name for index, name in enumerate(table.header) if name and index not in table.columns.values()]:
        notices.append(f"Unused column(s) in {table.path}: {format_truncated_list(map(repr, unused), limit=20)}.")
    return Manifest(list(rows.values()), notices)


def _select_columns(table: UserTable) -> UserTable:
    """Return the table without the columns that do not apply, after checking for misnamed ones."""
    headings = {normalize_heading(heading): heading for heading in table.header}
    columns = dict(table.columns)
    if headings.keys() >= URBANSOUND8K_HEADINGS:
        columns = {name: index for name, index in columns.items() if name not in ("start", "end")}
    if "start" not in columns or "end" in columns:
        columns.pop("duration", None)
    if ("start" in columns) != ("end" in columns or "duration" in columns):
        present, absent = ("start", "end") if "start" in columns else ("end", "start")
        raise ShotcallerError(
            f"{table.path} has the column '{table.header[columns[present]]}' but no '{absent}'. "
            "Name an interval's columns 'start' and 'end', or rename this one if it is something else."
        )
    if "start" not in columns and (other := [headings[key] for key in headings if OTHER_UNIT_HEADING.fullmatch(key)]):
        raise ShotcallerError(
            f"{table.path} has the column '{other[0]}'. Give intervals as 'start' and 'end', in seconds."
        )
    unused = [key for key, heading in headings.items() if table.header.index(heading) not in columns.values()]
    for name in ("recording", "split"):
        # Ignoring a misspelled column would let recordings leak between splits.
        if name not in columns and (similar := difflib.get_close_matches(name, unused, n=1, cutoff=0.8)):
            raise ShotcallerError(
                f"{table.path} has a column '{headings[similar[0]]}'. Did you mean '{name}'? "
                "If not, give it a less similar name."
            )
    return replace(table, columns=columns)


def _resolve_paths(table: UserTable, audio_paths: Sequence[Path]) -> dict[str, Path]:
    resolver, audio_index = PathResolver(table.path.parent), AudioIndex(audio_paths)
    paths = {}
    for text in dict.fromkeys(table.require_text(row, "path") for row in table.rows):
        path = resolver.resolve_path(text)
        if not path.exists() and (match := audio_index.find_audio([path.name], path)):
            # A file of that name in another directory, such as another class's 1.wav, is a different file.
            directory = PureWindowsPath(text).parent.name
            path = match if directory in ("", match.parent.name) else path
        paths[text] = path
    return paths


def _parse_interval(table: UserTable, row: Row) -> Interval:
    if table.get_number(row, "start") is None and table.get_number(row, "end") is None:
        return None, None
    start, end = table.require_interval(row)
    return max(0.0, start), max(0.0, end)
