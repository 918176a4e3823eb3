"""Data sets whose labels are in metadata tables: Hugging Face's audiofolder, UrbanSound8K, ESC-50 and the like."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.user_tables import UnknownFormatError, UserTable, normalize_heading
from fsl.sources.labels import SourceRow, build_listing
from fsl.sources.layout import infer_parts, map_split_names
from fsl.sources.listing import Listing
from fsl.sources.manifest import open_manifest, parse_manifest

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
STANDARD_STEMS = ("metadata", "urbansound8k", "esc50")
METADATA_DIRECTORIES = ("meta", "metadata")


def is_standard_table(path: Path) -> bool:
    """Return whether `path` has the name that a known layout gives its metadata table."""
    return path.suffix.lower() in TABLE_SUFFIXES and path.stem.lower() in STANDARD_STEMS


def is_top_level_table(root: Path, path: Path) -> bool:
    """Return whether `path` is a table of any name in `root` or in its metadata directory."""
    directory = path.parent.parent if path.parent.name.lower() in METADATA_DIRECTORIES else path.parent
    return path.suffix.lower() in TABLE_SUFFIXES and root in (directory, path.parent)


def open_label_tables(paths: Iterable[Path]) -> list[UserTable]:
    """Return those tables among `paths` that have path and label columns, other than the output of `tag`."""
    tables = []
    for path in paths:
        with contextlib.suppress(UnknownFormatError):
            tables.append(open_manifest(path))
    return [table for table in tables if not {"start", "score"} <= set(map(normalize_heading, table.header))]


def list_metadata(root: Path, tables: Sequence[UserTable], audio_paths: Sequence[Path]) -> Listing:
    """Return the listing that `tables` describe. The files of `audio_paths` that none lists are excluded.

    A row with no split takes it from the name of its table (train.csv) or of its directory (train/).
    """
    table_parts = map_split_names(table.path.stem for table in tables)
    directories = [table.path.parent for table in tables if table.path.stem not in table_parts]
    names = format_truncated_list(table.path.relative_to(root) for table in tables)
    if len(set(directories)) < len(directories):
        raise ShotcallerError(f"{root} has several metadata tables: {names}. Set source.root to one.")
    rows: list[SourceRow] = []
    notices = [f"Labels are read from {names}. Set source.class_depth to use directory names instead."]
    for table in tables:
        try:
            manifest = parse_manifest(table, root, audio_paths)
        except ShotcallerError as error:
            raise ShotcallerError(
                f"{error} To use directory names as labels instead, set source.class_depth."
            ) from None
        table_part = table_parts.get(table.path.stem) if len(table_parts) > 1 else None
        rows += [row._replace(part=row.part or table_part) for row in manifest.rows]
        notices += manifest.notices
    if not any(row.part for row in rows):
        parents = {row.path: PurePosixPath(row.path).parent.parts for row in rows}
        parts = infer_parts(set(parents.values()))
        rows = [row._replace(part=parts.get(parents[row.path])) for row in rows]
    unlisted = sorted({path.relative_to(root).as_posix() for path in audio_paths} - {row.path for row in rows})
    if unlisted:
        notices.append(f"{len(unlisted):,} audio file(s) are not in {names}, such as {unlisted[0]}.")
    excluded = [(path, "", "not in the metadata table") for path in unlisted]
    return build_listing(root, list(dict.fromkeys(rows)), excluded=excluded, notices=notices)
