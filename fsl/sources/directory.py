"""A user's own data set: a directory per class, metadata tables, or a manifest."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.discovery import (
    find_manifests,
    fold_name,
    is_audio_entry,
    is_directory_entry,
    walk_audio_files,
    walk_entries,
)
from fsl.files.user_tables import normalize_name
from fsl.sources.labels import SourceRow, build_listing
from fsl.sources.layout import DirectoryNames, check_class_level, find_class_level, infer_parts
from fsl.sources.listing import Listing
from fsl.sources.manifest import open_manifest, parse_manifest
from fsl.sources.metadata import (
    METADATA_DIRECTORIES,
    is_standard_table,
    is_top_level_table,
    list_metadata,
    open_label_tables,
)


@dataclass
class DirectoryTree:
    """The entries at any depth below `root`. Each audio file maps to the names of the directories above it."""

    root: Path
    audio_files: dict[Path, DirectoryNames] = field(default_factory=dict)
    directories: list[Path] = field(default_factory=list)
    dangling_links: list[Path] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)


def list_directory_source(root: Path, class_depth: int | None = None) -> Listing:
    """Return the listing of the directory or manifest `root`.

    `class_depth` is the directory level below `root`, from 1, whose names are the classes. If it is None,
    labels come from metadata tables or from the inferred level, and an ambiguous layout raises ShotcallerError.
    """
    if not root.exists():
        raise ShotcallerError(f"source.root {root} does not exist.")
    # Ignoring a manifest would lose its recording ids and splits.
    manifests = find_manifests(root)
    if len(manifests) > 1:
        raise ShotcallerError(
            f"{root} holds {format_truncated_list(sorted(path.name for path in manifests))}. Set source.root to one."
        )
    if manifests and class_depth is not None:
        raise ShotcallerError(
            f"source.class_depth={class_depth} does not apply to the manifest {manifests[0]}. Unset it."
        )
    if manifests:
        return _list_manifest(manifests[0])
    tree = _scan_directory(root)
    return _infer_layout(tree) if class_depth is None else _list_class_directories(tree, class_depth)


def _list_manifest(path: Path) -> Listing:
    table = open_manifest(path)
    # The tables of UrbanSound8K and ESC-50 give file names without directories.
    data_directory = path.parent.parent if path.parent.name.lower() in METADATA_DIRECTORIES else path.parent
    is_metadata = is_standard_table(path) or data_directory != path.parent
    manifest = parse_manifest(table, path.parent, list(walk_audio_files(data_directory)) if is_metadata else ())
    return build_listing(path.parent, manifest.rows, notices=manifest.notices)


def _scan_directory(root: Path) -> DirectoryTree:
    tree = DirectoryTree(root)
    root_length = len(root.parts)
    for entry in walk_entries(root):
        path = Path(entry)
        if is_audio_entry(entry):
            tree.audio_files[path] = path.parts[root_length:-1]
        elif is_directory_entry(entry):
            tree.directories.append(path)
        else:
            (tree.other_files if path.exists() else tree.dangling_links).append(path)
    return tree


def _infer_layout(tree: DirectoryTree) -> Listing:
    root, directories = tree.root, set(tree.audio_files.values())
    standard_paths = [path for path in tree.other_files if is_standard_table(path)]
    class_depth = find_class_level(directories)
    if tables := open_label_tables(standard_paths):
        listing = list_metadata(root, tables, list(tree.audio_files))
        if class_depth is not None and len(tables) == 1:
            _check_classes_preserved(tree, class_depth, listing, tables[0].path)
        return listing
    other_paths = [path for path in tree.other_files if is_top_level_table(root, path) and path not in standard_paths]
    if class_depth is None:
        if tables := open_label_tables(other_paths):
            return list_metadata(root, tables, list(tree.audio_files))
        for path in standard_paths:
            # Raises the error that names the missing columns.
            open_manifest(path)
        raise ShotcallerError(
            f"{root} needs a directory of audio files for each class, such as dog/bark1.wav, or a table with path "
            "and label columns. If directories such as fold1/ or train/ are the classes, set source.class_depth."
        )
    _check_tables_agree(tree, class_depth, other_paths)
    check_class_level(root, directories, class_depth)
    unused = format_truncated_list(path.relative_to(root) for path in [*standard_paths, *other_paths])
    notices = [f"Labels are the directory names. Unused table(s) in {root}: {unused}."] if unused else []
    return _list_class_directories(tree, class_depth, notices)


def _check_tables_agree(tree: DirectoryTree, class_depth: int, table_paths: Sequence[Path]) -> None:
    """Raise ShotcallerError if a table gives most of the audio files other labels than their directories."""
    labels_by_name: dict[str, set[str]] = {}
    for path, directory in tree.audio_files.items():
        labels_by_name.setdefault(fold_name(path.name), set()).update(map(fold_name, directory[class_depth - 1 :][:1]))
    for path in table_paths:
        tables = []
        # A table of any other name may be unrelated, so an error in it is not an error of the data set.
        with contextlib.suppress(ShotcallerError):
            tables = open_label_tables([path])
        for table in tables:
            conflicts = set()
            for row in table.rows:
                text, label = table.get_text(row, "path"), fold_name(table.get_text(row, "label"))
                if label not in labels_by_name.get(fold_name(PureWindowsPath(text).name), {label}):
                    conflicts.add(text)
            if 2 * len(conflicts) > len(tree.audio_files):
                raise _build_conflict_error(path, class_depth)


def _check_classes_preserved(tree: DirectoryTree, class_depth: int, listing: Listing, table_path: Path) -> None:
    """Raise ShotcallerError if a metadata table only merges or omits directories that may be the classes."""
    directory_by_path = {"/".join((*names, path.name)): names[:class_depth] for path, names in tree.audio_files.items()}
    pairs = {
        (directory_by_path.get(path), label)
        for path, label in zip(listing.files.path, listing.files.label, strict=True)
    }
    has_one_label_per_directory = len(pairs) == len({directory for directory, _ in pairs})
    directory_names = {names[-1] for names in directory_by_path.values() if len(names) == class_depth}
    if has_one_label_per_directory and listing.files.label.nunique() < len(directory_names):
        raise _build_conflict_error(table_path, class_depth)


def _build_conflict_error(table_path: Path, class_depth: int) -> ShotcallerError:
    return ShotcallerError(
        f"The labels in {table_path} differ from the directory names. Set source.root to that table to use it, "
        f"or source.class_depth={class_depth} to use the directories."
    )


def _list_class_directories(tree: DirectoryTree, class_depth: int, notices: Sequence[str] = ()) -> Listing:
    parts = infer_parts(set(tree.audio_files.values()), class_depth)
    rows, excluded = [], []
    for path, directory in tree.audio_files.items():
        relative_path = "/".join((*directory, path.name))
        if len(directory) < class_depth:
            excluded.append((relative_path, "", "not in a class directory"))
        else:
            rows.append(
                SourceRow(relative_path, normalize_name(directory[class_depth - 1]), None, parts.get(directory))
            )
    if not rows:
        raise ShotcallerError(
            f"{tree.root} has no audio files in directories at source.class_depth={class_depth}. "
            "In dog/bark1.wav, the class is at depth 1."
        )
    excluded += _find_empty_entries(tree, class_depth)
    paths_by_reason: dict[str, list[str]] = {}
    for relative_path, _, reason in excluded:
        paths_by_reason.setdefault(reason, []).append(relative_path)
    notices = [
        *notices,
        *(f"Excluded ({reason}): {format_truncated_list(paths)}." for reason, paths in paths_by_reason.items()),
    ]
    return build_listing(tree.root, rows, excluded=excluded, notices=notices)


def _find_empty_entries(tree: DirectoryTree, class_depth: int) -> list[tuple[str, str, str]]:
    """Return (path, label, reason) for dangling links, and for class directories without audio."""
    populated = {directory[:depth] for directory in set(tree.audio_files.values()) for depth in range(class_depth + 1)}
    entries = [(path.relative_to(tree.root), "dangling symbolic link") for path in tree.dangling_links]
    for directory in (path.relative_to(tree.root) for path in tree.directories):
        is_outermost = directory.parts[:-1] in populated and len(directory.parts) <= class_depth
        if is_outermost and directory.parts not in populated:
            entries.append((directory, "directory with no audio files"))
    return [(path.as_posix(), "".join(path.parts[class_depth - 1 : class_depth]), reason) for path, reason in entries]
